// Upgrades of a chart whose migration takes 20 seconds, from Helm's start until the new version's pod runs.

import { setTimeout } from 'node:timers/promises';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { Installation } from '../test/support/installation.ts';
import { HELM_3 } from '../test/support/installers.ts';
import { deployment } from '../test/support/objects.ts';
import { app, migration, podsOf } from '../test/support/rollout.ts';
import { figure, judge, print } from './report.ts';
import { timed } from './writes.ts';

const MIGRATION_MS = 20_000;
const HOOK = { annotations: { 'helm.sh/hook': 'pre-install,pre-upgrade' }, podLabels: {} };

export async function hook(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.addScheduler();
  await new Installation(bed).install({}, 1);
  const withHook = (image, args) => [deployment('api', { image, args }), migration(image, HOOK)];
  const withGate = (image, args) => [app(image, { replicas: 1, container: { args } }), migration(image)];

  const plain = await timeUpgrades(await bed.space({ enabled: false }), withHook, true);
  const gated = await timeUpgrades(await bed.space(), withGate, false);
  const handled = await timeUpgrades(
    await bed.space({ annotations: { 'jobgate.io/run-when': 'Changed' } }),
    withHook,
    false,
  );
  for (const [name, { changed, unchanged }] of Object.entries({
    'A hook, without jobgate': plain,
    'A plain Job and the gate': gated,
    'A hook under run-when: Changed': handled,
  }))
    print(name, `${figure(changed)} s if it has changed; ${figure(unchanged)} s if not`);
  judge('A changed upgrade with the gate, against a hook', gated.changed / plain.changed, 'x', { max: 1.05 });
  judge('An upgrade with the gate that changes no migration', gated.unchanged, ' s', { max: 1 });
  judge('An unchanged hook is quicker by', plain.unchanged / handled.unchanged, 'x', { min: 10 });
  await bed.stop();
}

/** In seconds, for a new image and then for a new setting of the application alone. */
async function timeUpgrades(space, chart, runsUnchanged: boolean) {
  const deploy = async (image, setting, migrationMs?) => {
    const migrate = async () => {
      await space.running(image);
      await setTimeout(migrationMs);
      await space.finish('succeed');
    };
    const isDone = ({ spec, status }) => spec.containers[0].args[0] === setting && status.phase === 'Running';
    const migrating = migrationMs !== undefined && migrate();
    const milliseconds = await timed(async () => {
      await ok(HELM_3.deploy(space, chart(image, [setting])));
      while (!(await podsOf(space)).some(isDone)) await setTimeout(50);
    });
    await migrating;
    return milliseconds / 1000;
  };
  await deploy('shop:1', 'a', 0);
  return {
    changed: await deploy('shop:2', 'b', MIGRATION_MS),
    unchanged: await deploy('shop:2', 'c', runsUnchanged ? MIGRATION_MS : undefined),
  };
}
