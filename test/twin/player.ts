import type { Result } from '../support/exec.ts';
import { killedBeforeWrite } from '../support/proxy.ts';
import { stateOf } from '../support/space.ts';
import { retry, until } from '../support/until.ts';
import { excuseFor } from './exceptions.ts';
import {
  EDITS,
  FIRST_MANIFEST,
  type Manifest,
  type Move,
  NUMBERED,
  PLAIN,
  type Policies,
  type Setup,
  type Step,
  type Weather,
} from './histories.ts';
import { breachesIn, EVENTUAL, pairsIn, type Scene, type Turn, workIn } from './invariants.ts';
import { Side } from './side.ts';
import { REFUSED_IMAGE, type Stage } from './stage.ts';

const PATIENCE_MS = 45_000;

/** A manifest that was deployed, and the Helm revision that it got on each side. */
interface Release {
  manifest: Manifest;
  revisions: Map<Side, number>;
}

/** A deployment or rollback, which either side can be given. */
interface Command {
  release: Release;
  send(side: Side): Promise<Result>;
}

const isImmutable = ({ code, output }: Result) => code !== 0 && output.includes('field is immutable');

const wonAndLost = ({ output }: Result) => output.includes(' created') && output.includes('(AlreadyExists)');

function annotationsFor(policies: Policies) {
  return Object.fromEntries(Object.entries(policies).map(([name, value]) => [`jobgate.io/${name}`, value ?? null]));
}

export class Player implements Scene {
  readonly setup: Setup;
  readonly turns: Turn[] = [];
  /** The name of an exception, each time that one was needed. */
  readonly excuses: string[] = [];
  twin: Side;
  gated: Side;
  readonly #stage: Stage;
  #manifest: Manifest;
  #policies: Policies;
  /** Since the last install, those that at least the gated side took. */
  #releases: Release[] = [];
  /** What jobgate accepted and the twin could not. A person would try it again when the Job has ended. */
  #owed?: { command: Command; turn: Turn };

  #installedAt = 0;

  constructor(stage: Stage, setup: Setup) {
    this.#stage = stage;
    this.setup = setup;
    this.#manifest = { ...FIRST_MANIFEST, hasTtl: setup.hasTtl };
    this.#policies = setup.policies;
  }

  get turn(): Turn {
    return this.turns.at(-1);
  }

  get owedWork() {
    return workIn(this.#owed?.command.release.manifest);
  }

  async enter(name: string) {
    [this.twin, this.gated] = (await this.#spacesFor(name)).map((space) => new Side(this.#stage, space, this.setup));
    this.gated.isGated = true;
  }

  #spacesFor(name: string) {
    const { bed } = this.#stage;
    const annotations = Object.fromEntries(
      Object.entries(annotationsFor(this.#policies)).filter(([, value]) => value !== null),
    );
    return Promise.all([bed.space({ name: `${name}-twin`, enabled: false }), bed.space({ name, annotations })]);
  }

  async #moveOn() {
    const [twin, gated] = await this.#spacesFor(`${this.gated.space.name}-${this.turn.number}`);
    this.twin.moveTo(twin);
    this.gated.moveTo(gated);
  }

  /** The first half of a step: does the same on both sides. */
  async act({ moves, fate, api }: Step, weather: Weather) {
    const move = await this.#firstPossible(moves, weather, api);
    const isWaiting = ['deploy atomically', 'time out', 'skip'].includes(move.do);
    const fates = { 'deploy atomically': fate === 'run' ? 'fail' : fate, 'time out': 'run', race: 'run' };
    this.turns.push({
      number: this.turns.length + 1,
      move,
      fate: fates[move.do] ?? fate,
      // An atomic upgrade waits for its Job, and so for a worker that may need the API server.
      api: move.do === 'time out' || (isWaiting && api === 'failing') ? 'well' : api,
      weather,
      manifest: this.#manifest,
      policies: this.#policies,
      metRun: this.gated.running.length > 0 || move.do === 'time out',
      metPlainRun: this.gated.declared.some((job) => !job.spec.managedBy && stateOf(job) === 'Unfinished'),
      installedAt: this.#installedAt,
    });
    await this.#onBoth((side) => side.begin(this.turn.number, this.turn.fate));
    const { name } = this.gated.space;
    this.#stage.trouble(name, this.turn.api);
    await this.#play(move).finally(() => this.#stage.trouble(name, 'well'));
  }

  /** The second half: lets both sides come to rest, and throws if an invariant is broken. */
  async judge() {
    const { move, results } = this.turn;
    await this.#rest();
    // After a failed revision, Helm's uninstall may leave the Job of the one before, on both sides.
    const isLeft = this.twin.jobs.length > 0 && this.gated.declared.length > 0;
    const isRemoval = ['uninstall', 'drop the Job'].includes(move.do) && results.gated.code === 0 && !isLeft;
    if (isRemoval || ['delete the namespace', 'restore'].includes(move.do))
      this.#installedAt = this.turn.installedAt = this.turn.number;
    this.turn.deployed = this.#releases.at(-1)?.manifest;
    await this.#catchUp();
    const unexcused = () => breachesIn(this).filter((breach) => !excuseFor(breach, this));
    // What background work may yet mend is waited for, and reported if the wait ends first.
    const breach = await retry(async () => {
      await this.#rest();
      const [first, lasting] = [unexcused()[0], unexcused().find(({ invariant }) => !EVENTUAL.includes(invariant))];
      if (first && !lasting) throw new Error(`"${first.invariant}" is broken: ${first.what}`);
      return lasting;
    }, PATIENCE_MS);
    if (breach) throw new Error(`"${breach.invariant}" is broken: ${breach.what}`);

    const excused = breachesIn(this);
    this.excuses.push(...excused.map((each) => excuseFor(each, this)));
    const alone = excused
      .filter(({ invariant }) => invariant === 'skipped' || invariant === 'again')
      .map(({ run }) => run);
    const pairs = pairsIn(this);
    for (const run of [...pairs.flat(), ...alone]) run.isAccounted = true;
    for (const run of results ? this.twin.runs : [])
      run.isOwed = results.gated.code !== 0 && (run.isOwed || alone.includes(run));
    for (const run of this.twin.runs) run.wasAwaited ||= !run.isAccounted;
    // A run that only one side has at work would make every later step differ too. So it ends, as its pair did.
    for (const [run, other] of [...alone.map((each) => [each]), ...pairs, ...pairs.map((pair) => pair.toReversed())]) {
      if (run.state !== 'running' || (other && !['succeeded', 'failed'].includes(other.state))) continue;
      await (this.twin.runs.includes(run) ? this.twin : this.gated).end(
        run,
        other?.state === 'failed' ? 'fail' : 'succeed',
      );
    }
    // So does one whose pair was killed, which an exception has excused by now.
    const left = this.gated.running.length === 0 ? this.twin.running : [];
    for (const run of left.filter(({ state }) => state === 'running')) await this.twin.end(run, 'succeed');
    await this.#rest();
  }

  async #firstPossible(moves: Move[], weather: Weather, api: Step['api']): Promise<Move> {
    const { isHelm } = this.twin.installer;
    const isInstalled = this.#releases.length > 0;
    const isSteady = isInstalled && !this.#owed;
    const isIdle = this.twin.running.length + this.gated.running.length === 0;
    const latest = this.#releases.at(-1)?.manifest;
    const canBeAtomic =
      isHelm && isSteady && isIdle && latest === this.#manifest && !latest.hasTtl && this.setup.historyMax > 2;
    const isPossible: Record<Move['do'], () => unknown> = {
      deploy: () => true,
      'end the run': () => !isIdle,
      // A rollback that fails may prune the revision that a second try would need.
      'roll back': () =>
        !(this.setup.historyMax <= 2 && (weather !== 'up' || api === 'failing' || !isIdle)) &&
        this.#canReturnTo(this.#rollbackTarget()),
      // Helm's wait fails at random when a TTL removes the Job, with or without jobgate.
      'deploy atomically': () => canBeAtomic && (weather === 'up' || weather === 'crashes'),
      'time out': () => canBeAtomic && weather === 'up',
      // Two Helms that prune each other's records leave either side in any state.
      race: () =>
        weather === 'up' && isIdle && !this.#owed && this.setup.jobName !== NUMBERED && !(this.setup.historyMax <= 2),
      'delete the namespace': () => !isIdle,
      // `jobgate skip` declines while the Job of Helm's latest revision is not stored.
      skip: () =>
        isSteady &&
        !(isHelm && this.turns.findLast(({ results }) => results).results.gated.code !== 0) &&
        this.twin.running.length === 1 &&
        this.gated.running.length === 1 &&
        this.setup.jobName !== NUMBERED &&
        weather !== 'down',
      'drop the Job': () => isHelm && isInstalled,
      uninstall: () => isInstalled,
      // The twin cannot skip, so its backup holds a Job that runs when it is restored.
      restore: () => isSteady && !this.gated.runs.at(-1)?.wasSkipped,
      'switch policies': () => isSteady,
    };
    for (const move of moves) if (await isPossible[move.do]()) return move;
  }

  #rollbackTarget(): Release | undefined {
    return this.#releases.findLast(({ manifest }) => manifest !== this.#manifest);
  }

  async #canReturnTo(release: Release | undefined) {
    if (!release || !this.twin.installer.isHelm) return release;
    const kept = await this.#onBoth(async (side) =>
      (await side.installer.revisions()).includes(release.revisions.get(side)),
    );
    return kept.twin && kept.gated;
  }

  async #play(move: Move) {
    const edited = (changes: Partial<Manifest>) => ({ ...this.#manifest, hasJob: true, ...changes });
    switch (move.do) {
      case 'deploy': {
        const [wanted, manifest] = [this.#manifest, edited(EDITS[move.edit](this.#manifest))];
        if (move.refused === 'image') manifest.image = REFUSED_IMAGE;
        await this.#send(deployment(manifest, { asRefusedUser: move.refused === 'user' }));
        if (move.refused === 'image') this.#manifest = { ...wanted };
        return;
      }
      case 'race': {
        const { release, send } = deployment(edited(EDITS['the next image'](this.#manifest)));
        const both = async (side) => {
          const results = await Promise.all([send(side), send(side)]);
          // With or without jobgate, one kubectl can win the ConfigMap and the other the Job, and then both fail.
          if (results.every(wonAndLost)) return send(side);
          return results.find(({ code }) => code === 0) ?? results.find(isImmutable) ?? results[0];
        };
        return this.#send({ release, send: both });
      }
      case 'skip': {
        const [[own], [twins]] = [this.gated.running, this.twin.running];
        const args = ['skip', `${this.gated.space.name}/${this.setup.jobName}`, '--yes'];
        await Promise.all([killedBeforeWrite(this.#stage.bed, move.write, args), this.twin.end(twins, 'succeed')]);
        // A skip is for what is declared, which may be a newer script that waited behind this run.
        Object.assign(own, { wasSkipped: true, script: this.gated.script });
        return;
      }
      case 'delete the namespace':
        [this.#releases, this.#owed] = [[], undefined];
        await this.#onBoth((side) => side.deleteNamespace());
        return this.#moveOn();
      case 'time out':
      case 'deploy atomically': {
        const previous = this.#releases.at(-1);
        await this.#send(
          deployment(edited(EDITS['the next image'](this.#manifest)), {
            isAtomic: true,
            seconds: move.do === 'time out' ? 10 : 60,
          }),
        );
        if (this.turn.results.gated.code === 0) return;
        this.#manifest = previous.manifest;
        // Helm's own rollback meets the failed Job, and then a person has to finish it.
        if (isImmutable(this.turn.results.twin)) this.#owed = { command: rollback(previous), turn: this.turn };
        return;
      }
      case 'drop the Job':
        return this.#send(deployment(edited({ hasJob: false })));
      case 'roll back':
        return this.#send(rollback(this.#rollbackTarget()));
      case 'uninstall':
        [this.#releases, this.#owed] = [[], undefined];
        this.turn.results = await this.#onBoth(({ installer }) => installer.uninstall(this.#manifest));
        return;
      case 'end the run':
        return void (await this.#onBoth((side) => Promise.all(side.running.map((run) => side.end(run, move.outcome)))));
      case 'restore': {
        const restores = await this.#onBoth((side) => side.lose());
        await this.#rest();
        if (move.elsewhere) await this.#moveOn();
        return void (await Promise.all([restores.twin(), restores.gated()]));
      }
      case 'switch policies': {
        const defaults = Object.fromEntries(Object.keys(PLAIN).map((name) => [name, undefined]));
        this.#policies = this.turn.policies = { ...this.#policies, ...(this.#policies.inputs ? defaults : PLAIN) };
        const patch = { metadata: { annotations: annotationsFor(this.#policies) } };
        await this.#stage.bed.api('PATCH', `/api/v1/namespaces/${this.gated.space.name}`, patch);
      }
    }
  }

  async #send(command: Command) {
    const { turn, twin, gated } = this;
    const { manifest } = command.release;
    this.#manifest = turn.manifest = manifest;
    // Each side gets the command once. Helping before it fails, not after, keeps their revisions in step.
    const isOnItsOwn = turn.weather === 'down' || turn.api === 'failing';
    if (isOnItsOwn && !turn.move.refused) await gated.makeWayFor(manifest);
    const own = this.#sendTo(gated, command);
    // Without help the twin fails, so it gets none where jobgate was cut off and failed too.
    const isMeantToFail = turn.move.do === 'time out' || turn.move.do === 'deploy atomically';
    if (!turn.move.refused && (isMeantToFail || (await own).code === 0)) await twin.makeWayFor(manifest);
    const [theirs, ours] = await Promise.all([this.#sendTo(twin, command), own]);
    this.#conclude(command, { twin: theirs, gated: ours });
  }

  #conclude(command: Command, results: Turn['results']) {
    const { turn } = this;
    turn.results = results;
    if (results.gated.code === 0) this.#releases.push(command.release);
    if (results.twin.code === 0) this.#owed = undefined;
    else if (results.gated.code === 0 && !turn.move.refused) this.#owed = { command, turn };
  }

  async #sendTo(side: Side, { release, send }: Command): Promise<Result> {
    side.script = release.manifest.script;
    const result = await send(side);
    if (result.code === 0) release.revisions.set(side, Math.max(...(await side.installer.revisions())));
    return result;
  }

  /** The twin's person does by hand what the policy `concurrency` does: waits for the running Job, or deletes it. */
  async #catchUp() {
    if (!this.#owed) return;
    const { turn, twin, gated } = this;
    const { command, turn: owedSince } = this.#owed;
    const hasKilled = gated.runs.some(({ state, to }) => state === 'killed' && to === turn.number);
    const replaces = turn.policies.concurrency === 'Replace' && owedSince === turn && hasKilled;
    if (twin.running.length > 0 && !replaces) return;
    this.#owed = undefined;
    turn.caughtUpWith = owedSince;
    await (replaces ? twin.deleteJob() : twin.makeWayFor(command.release.manifest));
    await this.#rest();
    const { code, output } = await this.#sendTo(twin, command);
    if (code !== 0) throw new Error(`the twin could not catch up: ${output}`);
    await this.#rest();
  }

  async #rest() {
    const mayKeep = this.turns.some(({ policies }) => policies.ttl !== 'Honor');
    await this.#onBoth((side) =>
      until(() => side.isAtRest(mayKeep && side === this.gated), PATIENCE_MS).catch(async (cause) => {
        const migrations = await side.space.list('migrations.jobgate.io/v1alpha1', 'migrations');
        const statuses = JSON.stringify(migrations.map(({ status }) => ({ ...status, history: undefined })));
        throw new Error(`${side.space.name} did not come to rest: ${statuses}`, { cause });
      }),
    );
  }

  async #onBoth<T>(action: (side: Side) => T) {
    const [twin, gated] = await Promise.all([action(this.twin), action(this.gated)]);
    return { twin, gated };
  }
}

function deployment(manifest: Manifest, options = {}): Command {
  return { release: { manifest, revisions: new Map() }, send: ({ installer }) => installer.deploy(manifest, options) };
}

function rollback({ manifest, revisions }: Release): Command {
  return {
    release: { manifest: { ...manifest }, revisions: new Map() },
    send: (side) => side.installer.rollBack(manifest, revisions.get(side)),
  };
}
