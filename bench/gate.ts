import { pino } from 'pino';
import { follow } from '../src/cluster/follow.ts';
import { PODS } from '../src/cluster/kinds.ts';
import { isGated } from '../src/gate/pods.ts';
import { Bed } from '../test/support/bed.ts';
import { ok } from '../test/support/exec.ts';
import { HELM_3 } from '../test/support/installers.ts';
import { podsOf, release } from '../test/support/rollout.ts';
import { until } from '../test/support/until.ts';
import { figure, judge, median, print } from './report.ts';
import { divertBaseline } from './rivals.ts';
import { medians, timed } from './writes.ts';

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
  const [ours, floor] = await medians(admit, [space, await bed.space({ name: 'baseline' })], 300, 200);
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
