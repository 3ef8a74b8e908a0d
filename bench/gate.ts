import { setTimeout } from 'node:timers/promises';
import { pino } from 'pino';
import { follow } from '../src/cluster/follow.ts';
import { PODS } from '../src/cluster/kinds.ts';
import { isGated } from '../src/gate/pods.ts';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { HELM_3 } from '../test/support/installers.ts';
import { deployment } from '../test/support/objects.ts';
import { app, migration, podsOf, release } from '../test/support/rollout.ts';
import { until } from '../test/support/until.ts';
import { timed } from './helm.ts';
import { figure, judge, median, print } from './report.ts';
import { divertBaseline } from './rivals.ts';
import { medians } from './writes.ts';

const MIGRATION_MS = 20_000;

export async function gate(tools) {
  const bed = await new Bed().start(tools);
  await bed.sandbox.addScheduler();
  const jobgate = await bed.register(['--log-level=error']);
  const singles = [];
  for (let turn = 0; turn < 5; turn++) singles.push(await timeRelease(await bed.space(), 1));
  judge('One pod is released after the success in', median(singles), ' s', { max: 1 });
  const crowd = await bed.space();
  judge('500 pods are released in', await timeRelease(crowd, 500), ' s', { max: 10 });
  await until(async () => (await podsOf(crowd)).every(({ status }) => status.phase === 'Running'), 120_000);

  const [gated, hooked] = await Promise.all([
    timeUpgrades(await bed.space(), false),
    timeUpgrades(await bed.space(), true),
  ]);
  for (const [index, kind] of ['changed', 'unchanged'].entries())
    print(
      `An upgrade whose 20-second migration is ${kind}`,
      `${figure(gated[index])} s; ${figure(hooked[index])} s with a pre-upgrade hook`,
    );

  const space = await bed.space();
  await timeRelease(space, 1);
  const [{ metadata, spec }] = await podsOf(space);
  await divertBaseline(bed, jobgate, /^gate\./);
  const pod = {
    metadata: { generateName: 'api-', labels: metadata.labels, ownerReferences: metadata.ownerReferences },
    spec: { containers: spec.containers },
  };
  // In a dry run, so that the ReplicaSet does not delete the extra pods on the same two cores.
  const admit = (each) => timed(() => bed.api('POST', each.path('v1', 'pods?dryRun=All'), pod));
  const [ours, floor] = await medians(admit, [space, await bed.space({ name: 'baseline' })]);
  print('A pod of a cleared template', `${figure(ours)} ms; ${figure(floor)} ms with a webhook that always allows`);
  judge('  against that webhook', ours / floor, 'x', { max: 1.5 });
  await bed.stop();
}

/** The seconds from the end of the migration's pod until the last gate is gone, both as one watch sees them. */
async function timeRelease(space, replicas: number): Promise<number> {
  const [gated, times, stopping] = [new Set(), {}, new AbortController()];
  const onObject = (pod) => {
    if (pod.status.phase === 'Succeeded') times.succeeded ??= performance.now();
    if (isGated(pod)) gated.add(pod.metadata.uid);
    else if (gated.delete(pod.metadata.uid) && gated.size === 0) times.released = performance.now();
  };
  void follow(
    space.bed.sandbox.cluster,
    { kind: PODS, query: { namespace: space.name }, onObject },
    pino({ enabled: false }),
    stopping.signal,
  );
  await ok(HELM_3.deploy(space, release('shop:1', { replicas })));
  await until(() => gated.size === replicas, 120_000);
  await space.finish('succeed');
  await until(() => times.released, 120_000);
  stopping.abort();
  return (times.released - times.succeeded) / 1000;
}

/** The seconds until the new version's pods all run, for a new image and then for a new setting alone. */
async function timeUpgrades(space, isHook: boolean): Promise<number[]> {
  const annotations = { 'helm.sh/hook': 'pre-install,pre-upgrade' };
  const chart = (image, args) =>
    isHook
      ? [deployment('api', { image, args }), migration(image, { annotations, podLabels: {} })]
      : [app(image, { replicas: 1, container: { args } }), migration(image)];
  const deploy = (image, setting, migrationMs) =>
    timed(async () => {
      const migrating =
        migrationMs !== undefined &&
        space
          .running(image)
          .then(() => setTimeout(migrationMs))
          .then(() => space.finish('succeed'));
      await Promise.all([ok(HELM_3.deploy(space, chart(image, [setting]))), migrating]);
      const isDone = ({ spec, status }) => spec.containers[0].args[0] === setting && status.phase === 'Running';
      while (!(await podsOf(space)).some(isDone)) await setTimeout(50);
    });
  await deploy('shop:1', 'a', 0);
  return [
    (await deploy('shop:2', 'b', MIGRATION_MS)) / 1000,
    (await deploy('shop:2', 'c', isHook ? MIGRATION_MS : undefined)) / 1000,
  ];
}
