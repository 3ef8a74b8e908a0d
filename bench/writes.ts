// Writes, timed as a client of the real API server sees them.

import assert from 'node:assert/strict';
import { releaseRecord } from '../test/support/records.ts';
import { stateOf } from '../test/support/space.ts';
import { until } from '../test/support/until.ts';
import { median } from './report.ts';
import { migration } from './workload.ts';

export async function timed(action): Promise<number> {
  const started = performance.now();
  await action();
  return performance.now() - started;
}

/** The median of `measure` for each subject, taken in turns. */
export async function medians(measure, subjects, samples: number, warmUp: number): Promise<number[]> {
  const times = subjects.map(() => []);
  for (let turn = 0; turn < warmUp + samples; turn++) {
    for (const [index, subject] of subjects.entries()) times[index].push(await measure(subject, turn));
  }
  return times.map((each) => median(each.slice(warmUp)));
}

export async function inParallel(count: number, create) {
  let next = 0;
  const worker = async () => {
    while (next < count) await create(next++);
  };
  await Promise.all(Array.from({ length: 8 }, worker));
}

/** A new namespace in which a release is being installed, so that no cache knows either. */
async function installing(bed, isEnabled: boolean) {
  const space = await bed.space({ enabled: isEnabled });
  const record = releaseRecord('shop', {}, { status: 'pending-install', revision: 1 });
  await bed.api('POST', space.path('v1', 'secrets'), record);
  if (isEnabled) await until(async () => (await space.names('rbac.authorization.k8s.io/v1', 'rolebindings')).length);
  return space;
}

/** Times a migration's first create, and then lets its run end, so that the next sample has the machine to itself. */
async function timeCreate(space, { isEnabled, isRenamed }): Promise<number> {
  const manifest = migration('first');
  manifest.metadata.annotations['meta.helm.sh/release-namespace'] = space.name;
  const path = space.path('batch/v1', `jobs?fieldManager=${isRenamed ? 'helm' : 'helm-controller'}`);
  let stored;
  const milliseconds = await timed(async () => {
    stored = await space.bed.api('POST', path, manifest);
  });
  const { name, labels } = stored.metadata;
  assert.deepEqual(['jobgate.io/hash' in labels, name !== manifest.metadata.name], [isEnabled, isEnabled && isRenamed]);
  await until(async () => stateOf(await space.declared(manifest.metadata.name)) === 'Complete');
  return milliseconds;
}

/** The medians with jobgate and with no webhook. */
export function timeColdCreates(bed, isRenamed: boolean, samples = 30): Promise<number[]> {
  const measure = async (isEnabled) => timeCreate(await installing(bed, isEnabled), { isEnabled, isRenamed });
  return medians(measure, [true, false], samples, 10);
}
