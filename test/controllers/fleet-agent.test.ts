import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { defaultReleaseName } from '../../src/fleet/names.ts';
import { isPending } from '../../src/helm/records.ts';
import { newestRecord, releasesIn } from '../support/agent.ts';
import { fromEnvironment, UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import {
  begin,
  expectOutcome,
  FAILING_CLOSED,
  HISTORIES,
  type History,
  liveObjects,
  NEW,
  OLD,
  quiet,
  type Step,
  WITHOUT_CLAIM_PROTECTION,
  wantedAfter,
  wasTried,
} from '../support/histories.ts';
import { configMap, job, object } from '../support/objects.ts';
import { startPipeline } from '../support/pipeline.ts';
import { mend } from '../support/remedy.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const ROLES = ['local', 'downstream', 'control'] as const;

describe.for(['AFFECTED', 'FIXED'])('the %s Fleet', (version) => {
  const given = fromEnvironment(`FLEET_${version}_CONTROLLER`, `FLEET_${version}_AGENT`, `FLEET_${version}_CRDS`);
  let pipeline;
  let bundles = [];
  const bed =
    given &&
    useBed(async (bed) => {
      pipeline = await startPipeline(bed, ...given);
    }, WITHOUT_CLAIM_PROTECTION);
  const eachAgent = (action) => Promise.all(Object.values(pipeline.agents).map(action));
  const eachBundle = (action) => Promise.all(bundles.map(action));
  const bundle = async (...args) => {
    const made = await pipeline.bundle(...args);
    bundles.push(made);
    return made;
  };

  beforeEach(async () => {
    if (pipeline.installation.replicas.length === 0) await pipeline.installation.addReplica();
    await eachAgent((agent) => agent.start());
  });
  // What one test left behind would hold up the sweeps of the next.
  afterEach(async () => {
    if (!pipeline) return;
    await eachAgent((agent) => agent.stop());
    await eachBundle(async ({ space, remove }) => {
      await remove();
      await bed.api('DELETE', space.path('v1', 'secrets'));
    });
    bundles = [];
  });

  async function play(history: History, variants: boolean[]) {
    const { installation } = pipeline;
    for (const role of ROLES) for (const isRich of variants) await bundle(role, { isRich });
    const originals = await eachBundle((each) => begin(history, each.space, () => each.deploy(OLD)));
    let [wanted, isAgentUp, untried] = [OLD, true, []];
    const isAtWork = async ({ space }) => isPending((await newestRecord(space, wanted.release))?.labels.status);

    /** An agent retries a failed release. Frozen in that, it leaves a pending record, which jobgate goes on waiting for. */
    async function freezeIfIdle() {
      await eachAgent((agent) => agent.signal('SIGSTOP'));
      if (!(await eachBundle(isAtWork)).includes(true)) return true;
      await eachAgent((agent) => agent.signal('SIGCONT'));
      return false;
    }

    /** A sweep stops at the first release that it cannot uninstall, so they come fast until each has been tried. */
    async function sweep() {
      const stamps = new Map();
      const unwanted = async ({ space }) => {
        const names = (await releasesIn(space)).filter((name) => name !== wanted?.release);
        return Promise.all(names.map((name) => newestRecord(space, name)));
      };
      for (const record of (await eachBundle(unwanted)).flat()) stamps.set(record?.uid, record?.resourceVersion);
      // An agent that is killed in a second deployment leaves it pending, and Fleet does not take that up again.
      if (isAgentUp && wanted && !wanted.flaw) await eachBundle((each) => until(async () => !(await isAtWork(each))));
      await eachAgent((agent) => agent.start('500ms'));
      const isRefused = (record) =>
        record?.labels.status === 'uninstalling' && stamps.get(record.uid) !== record.resourceVersion;
      await eachBundle((each) =>
        until(async () => {
          const left = await unwanted(each);
          const mayStay = installation.replicas.length === 0 || wanted?.flaw === 'unrenderable';
          return left.length === 0 || (mayStay && each.role !== 'control' && left.every(isRefused));
        }),
      );
      if (wanted?.flaw !== 'broken') return;
      // Downstream, a sweep between a later revert and its install would take everything, as it does without jobgate.
      await eachAgent((agent) => agent.start());
      await eachBundle(async (each) => {
        const before = (await newestRecord(each.space, wanted.release))?.uid;
        await until(() => wasTried(each, wanted, before));
      });
    }

    async function take(step: Step) {
      if (step === 'agent down') await until(freezeIfIdle);
      else if (step === 'agent up') await eachAgent((agent) => agent.signal('SIGCONT'));
      else if (step === 'sweep') await sweep();
      else if (step === 'delete bundle') {
        wanted = undefined;
        await eachBundle((each) => each.remove());
      } else {
        wanted = step;
        untried = await eachBundle((each) => each.push(step));
      }
      if (typeof step === 'string' && step !== 'delete bundle') isAgentUp = step !== 'agent down';
      if (isAgentUp) await Promise.all(untried.splice(0).map((tried) => tried()));
      if (installation.replicas.length > 0) await eachBundle(quiet);
    }

    for (const step of history.steps) await take(step);
    if (history.outage) {
      await installation.removeReplica(installation.replicas[0]);
      for (const step of history.outage.during) await take(step);
      await installation.addReplica();
      await eachBundle(quiet);
      await eachBundle((each) => until(() => wasTried(each, wanted)));
      for (const step of history.outage.after) await take(step);
    }
    await eachBundle(async (each, index) => {
      await expectOutcome(history, each, originals[index]);
      if (
        wantedAfter(history) &&
        !history.isIncomplete &&
        (each.role === 'local' || (each.role === 'downstream' && !history.needsLocal))
      )
        await each.ready();
    });
  }

  describe('a rename that', () => {
    // While one uninstall is refused, an agent's sweeps reach no other bundle.
    const stopsSweeps = ({ outage, steps }: History) =>
      outage?.during.includes('sweep') || steps.some((step) => step.flaw === 'unrenderable');
    for (const history of HISTORIES) {
      const variants = stopsSweeps(history) ? [false] : [false, true];
      test(history.name, () => play(history, variants));
      if (stopsSweeps(history)) test(`${history.name}, with values and correctDrift`, () => play(history, [true]));
    }
  });

  test(`with failClosed=all, nothing is lost to a rename that ${FAILING_CLOSED.name}`, async ({ onTestFinished }) => {
    const failClosed = (failClosed) => pipeline.installation.upgrade({ releases: { failClosed } }, '--reuse-values');
    await failClosed('all');
    onTestFinished(() => failClosed('held'));
    await play(FAILING_CLOSED, [true]);
  });

  test('after a handover, drift is corrected and an upgrade meets no conflict', async () => {
    const each = await bundle('local', { isRich: true });
    await each.deploy(OLD);
    const original = await liveObjects(each.space);
    await each.deploy(NEW);
    await expectOutcome(HISTORIES[0], each, original);
    const changed = NEW.objects.map((one) => (one.data ? { ...one, data: { keep: 'newer' } } : one));
    await each.deploy({ ...NEW, data: { keep: 'newer' }, objects: changed });
    const data = async () => (await each.space.list('v1', 'configmaps')).map((one) => one.data);
    expect(await data()).toEqual([{ keep: 'newer' }, { keep: 'newer' }]);
    await bed.api('DELETE', each.space.path('v1', 'configmaps/shared'));
    await eventually(data).toEqual([{ keep: 'newer' }, { keep: 'newer' }]);
  });

  test('an upgrade that drops a claim just after its handover waits, and Fleet retries it', async () => {
    const each = await bundle('downstream');
    await each.deploy(OLD);
    const original = await liveObjects(each.space);
    await each.deploy(NEW);
    await expectOutcome(HISTORIES[0], each, original);
    await each.deploy({ ...NEW, objects: NEW.objects.slice(0, -1) });
    expect((await liveObjects(each.space)).data).toBe(original.data);
    await ok(each.space.kubectl('annotate', 'pvc', 'data', 'jobgate.io/handed-over-'));
    await eventually(async () => Object.keys(await liveObjects(each.space))).toEqual(['only-new', 'shared', 'archive']);
    await each.ready();
  });

  test('an ordinary upgrade removes a claim, a hook replaces its namesake, and a deleted bundle leaves nothing', async () => {
    const each = await bundle('downstream');
    const account = (annotations) => object('v1', 'ServiceAccount', 'app', { metadata: { annotations } });
    const hook = account({ 'helm.sh/hook': 'pre-upgrade' });
    await each.deploy({ ...OLD, objects: [...OLD.objects, account({})] });
    await each.deploy({ ...OLD, objects: [...OLD.objects.slice(0, -1), account({}), hook] });
    expect((await newestRecord(each.space, 'old')).labels).toMatchObject({ status: 'deployed', version: '2' });
    expect(Object.keys(await liveObjects(each.space))).toEqual(['only-old', 'shared', 'data']);
    await each.remove();
    await eventually(() => liveObjects(each.space)).toEqual({});
  });

  test("a path is renamed in Git: audit's remedy hands the objects to the new bundle, without jobgate", async () => {
    const space = await bed.space(UNGUARDED);
    const [from, to] = [await bundle('local', { space, id: 'from' }), await bundle('local', { space, id: 'to' })];
    await from.deploy(OLD);
    const { data, shared } = await liveObjects(space);
    await to.deploy(NEW);
    const findings = async () => (await bed.findings()).filter(({ check }) => /conflicts|duplicate/.test(check));
    expect(await findings()).toMatchObject([{ subject: 'BundleDeployment cluster-local/to' }]);
    await mend(bed, (await findings())[0]);
    await from.remove();
    await to.ready();
    expect(await findings()).toEqual([]);
    expect(await releasesIn(space)).toEqual(['new']);
    expect(await liveObjects(space)).toMatchObject({ data, shared });
  });

  test('a bundle that is removed leaves what another has adopted', async () => {
    const from = await bundle('downstream');
    const to = await bundle('downstream', { space: from.space, id: 'adopter' });
    await from.deploy(OLD);
    const original = await liveObjects(from.space);
    await to.deploy(NEW, { helm: { releaseName: 'new', takeOwnership: true } });
    await from.remove();
    await eventually(() => releasesIn(from.space)).toEqual(['new']);
    expect(await liveObjects(from.space)).toEqual({
      data: original.data,
      shared: original.shared,
      'only-new': expect.any(String),
    });
  });

  test('a release with a derived name moves to another namespace', async () => {
    const id = `shop.api-${'x'.repeat(50)}`;
    const each = await bundle('downstream', { id });
    const to = await bed.space();
    const commit = { release: 'unused', data: {}, objects: [configMap('settings')] };
    await each.deploy(commit, { helm: {} });
    await each.deploy(commit, { helm: {}, defaultNamespace: to.name });
    await eventually(async () => [await liveObjects(each.space), await releasesIn(each.space)]).toEqual([{}, []]);
    expect(await releasesIn(to)).toEqual([defaultReleaseName(id)]);
    await bed.api('DELETE', to.path('v1', 'secrets'));
  });

  test('a migration in a bundle runs once per content, and not for a revert', async () => {
    const { space, deploy } = await bundle('local');
    for (const [step, image] of ['shop:1', 'shop:2', 'shop:2', 'shop:1'].entries()) {
      await deploy({ release: 'shop', data: {}, objects: [job({ image }), configMap(`step-${step}`)] });
      await space.ran();
    }
    expect(await space.started()).toEqual(['shop:1', 'shop:2']);
    expect(await space.reaches('Skipped')).toMatchObject({ image: 'shop:1' });
    const run = expect.stringMatching(/^db-migrate-[0-9a-f]{10}$/);
    expect(await space.jobNames()).toEqual(['db-migrate', run, run]);
    expect(await space.runs()).toHaveLength(2);
  });
});
