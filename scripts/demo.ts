// A tour of the three failures on the sandbox, each without jobgate and then with it.
import assert from 'node:assert';
import { truncate } from '../src/basics/text.ts';
import { CONTROL_PLANE_TOOLS, findTools } from '../src/sandbox/tools.ts';
import { Bundle, prepareAgent, releasesIn } from '../test/support/agent.ts';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { HELM_3, HELM_4 } from '../test/support/installers.ts';
import { configMap, fleet, job } from '../test/support/objects.ts';

for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

/** Runs a step, prints what the user would be told, and stops the tour if it ends otherwise than it should. */
async function step(title: string, command, shouldSucceed = true) {
  const { code, stderr } = await command;
  console.log(`  ${code === 0 ? 'ok    ' : 'FAILS '} ${title}`);
  const said =
    /field is immutable|invalid ownership metadata|(?<=Warning: )jobgate: [^"\n]*|(?<=denied the request: ).*/.exec(
      stderr,
    );
  if (said) console.log(`           ${truncate(said[0], 150)}`);
  assert.equal(code === 0, shouldSucceed, stderr);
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
    console.log(`         migrations that ran: ${(await space.ran()).join(', ')}`);
  }
}

async function missedCommit(bed: Bed, isGuarded: boolean) {
  const space = await bed.space();
  await ok(space.apply([fleet('GitRepo', 'app', { spec: { repo: 'https://git.example.com/org/app.git' } })]));
  const write = space.writeStatus({ commit: 'c0ffee' });
  await step('mark commit c0ffee as handled, though no Job deploys it', write, !isGuarded);
  console.log(
    `         ${isGuarded ? 'Fleet will retry until the Job exists' : 'Fleet will never deploy that commit'}`,
  );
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
  console.log(
    `         releases: ${list(await releasesIn(space))}; ConfigMaps: ${list(await space.names('v1', 'configmaps'))}`,
  );
}

const SCENES = {
  'A migration Job changes': migration,
  'Fleet fails to create its Job': missedCommit,
  'A Fleet bundle renames its release': renamedRelease,
};

try {
  const bed = await new Bed().start(await findTools([...CONTROL_PLANE_TOOLS, 'helm3', 'helm4'], console.error));
  console.log("A real control plane, with real Helm and kubectl. They also play Fleet's parts.");
  await prepareAgent(bed);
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
