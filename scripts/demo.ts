// A tour of the failures on the sandbox, each without jobgate and then with it.

import assert from 'node:assert';
import { truncate } from '../src/basics/text.ts';
import { CONTROL_PLANE_TOOLS, findTools } from '../src/sandbox/tools.ts';
import { Bundle, prepareAgent, releasesIn } from '../test/support/agent.ts';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { HELM_3, HELM_4 } from '../test/support/installers.ts';
import { configMap, fleet, job, slow } from '../test/support/objects.ts';
import { app, rollout } from '../test/support/rollout.ts';
import { until } from '../test/support/until.ts';

/** Runs a command, prints what the user would be told, and stops the tour if it ends otherwise than it should. */
async function step(title: string, command, shouldSucceed = true) {
  const { code, stderr } = await command;
  console.log(`  ${title}: ${code === 0 ? 'accepted' : 'rejected'}`);
  const said =
    /field is immutable|invalid ownership metadata|(?<=Warning: )jobgate: [^"\n]*|(?<=denied the request: ).*/g;
  const [last] = stderr.match(said)?.slice(-1) ?? [];
  if (last) console.log(`      ${truncate(last, 150)}`);
  assert.equal(code === 0, shouldSucceed, stderr);
}

/** What the scene means for the user, which an exit status alone does not tell. */
function conclude(isCured: boolean, result: string) {
  console.log(`  ${isCured ? 'CURED ' : 'BROKEN'}  ${result}`);
}

async function migration(bed: Bed, isGuarded: boolean) {
  for (const installer of [HELM_3, HELM_4]) {
    const space = await bed.space();
    await ok(installer.deploy(space, [job()]));
    for (const change of isGuarded ? ['a new image', 'nothing new'] : ['a new image']) {
      await space.ran();
      await step(
        `${installer.name}: upgrade with ${change}`,
        installer.deploy(space, [job({ image: 'shop:2' })]),
        isGuarded,
      );
    }
    const ran = await space.ran();
    conclude(ran.includes('shop:2'), `migrations that ran: ${ran.join(', ')}`);
  }
}

async function queue(bed: Bed, isGuarded: boolean) {
  const space = await bed.space();
  await ok(HELM_4.deploy(space, [slow('shop:1')]));
  await space.running();
  for (const image of ['shop:2', 'shop:3']) {
    await step(`upgrade to ${image} while shop:1 is migrating`, HELM_4.deploy(space, [job({ image })]), isGuarded);
  }
  await space.finish('succeed');
  const ran = await space.ran();
  conclude(ran.includes('shop:3'), `once shop:1 had ended, these had run: ${ran.join(', ')}`);
  if (!isGuarded) return;
  await until(async () => (await space.migration()).status.phase === 'Succeeded');
  const { stdout } = await ok(space.kubectl('get', 'migrations'));
  console.log(`  $ kubectl get migrations\n${stdout.trimEnd().replace(/^/gm, '  ')}`);
}

async function failedMigration(bed: Bed) {
  const space = await bed.space();
  // The name changes with each revision, which is how a chart gets round an immutable Job without jobgate.
  const release = (image) => [app(image), job({ name: 'shop-db-migrate-{{ .Release.Revision }}', image })];
  await ok(HELM_3.deploy(space, release('shop:1'), '--wait'));
  await step('upgrade to a version whose migration fails', HELM_3.deploy(space, release('shop:2-broken')));
  await space.ran();
  await until(
    async () =>
      (await space.events('MigrationFailed')).some(({ involvedObject }) => involvedObject.kind === 'Pod') ||
      String(await rollout(space)) === 'shop:2-broken bound',
  );
  const pods = await rollout(space);
  conclude(
    pods.includes('shop:1 bound'),
    `the application's pods: ${pods.join(', ').replaceAll('bound', 'serving').replaceAll('gated', 'waiting')}`,
  );
}

async function missedCommit(bed: Bed, isGuarded: boolean) {
  const space = await bed.space();
  await ok(space.apply([fleet('GitRepo', 'app', { spec: { repo: 'https://git.example.com/org/app.git' } })]));
  const write = space.writeStatus({ commit: 'c0ffee' });
  await step('mark commit c0ffee as handled, though no Job deploys it', write, !isGuarded);
  conclude(isGuarded, isGuarded ? 'Fleet will retry until the Job exists' : 'Fleet will never deploy that commit');
}

async function renamedRelease(bed: Bed, isGuarded: boolean) {
  const space = await bed.space();
  const bundle = new Bundle(space);
  const deploy = (release) =>
    bundle.deploy({ space, release, objects: [configMap('shared'), configMap(`only-${release}`)] });
  await ok(deploy('v1'));
  await step('rename release v1 to v2, which share a ConfigMap', deploy('v2'), isGuarded);
  if (isGuarded) await bundle.settled();
  else await step("Fleet's sweep uninstalls v1", bundle.sweep(space, 'v1'));
  const list = (names) => names.join(', ') || 'none';
  const configMaps = await space.names('v1', 'configmaps');
  conclude(
    configMaps.includes('shared'),
    `releases: ${list(await releasesIn(space))}; ConfigMaps: ${list(configMaps)}`,
  );
}

const SCENES = {
  'A migration Job changes': migration,
  'Two releases arrive during a migration': queue,
  'A migration fails, and the pods have the label jobgate.io/wait-for': failedMigration,
  'Fleet fails to create its Job': missedCommit,
  'A Fleet bundle renames its release': renamedRelease,
};

try {
  const bed = await new Bed().start(await findTools([...CONTROL_PLANE_TOOLS, 'helm3', 'helm4'], console.error));
  console.log("A real control plane, with real Helm and kubectl. They also play Fleet's parts.");
  await Promise.all([prepareAgent(bed), bed.sandbox.addScheduler()]);
  for (const isGuarded of [false, true]) {
    if (isGuarded) await bed.register(['--releases=enforce']);
    console.log(`\n=== ${isGuarded ? 'With' : 'Without'} jobgate ===`);
    for (const [title, play] of Object.entries(SCENES)) {
      console.log(`\n${title}`);
      await play(bed, isGuarded);
    }
  }
  await bed.stop();
  process.exit(0);
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exit(1);
}
