// A Job that is replaced in place equals one that is created afresh from the manifest.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { withoutKeys } from '../../src/cluster/edit.ts';
import { GENERATED_LABELS } from '../../src/migrations/keys.ts';
import { fails, ok } from '../support/exec.ts';
import { APPLY, APPLY_SERVER_SIDE, HELM_3, HELM_4 } from '../support/installers.ts';
import { job, object } from '../support/objects.ts';
import { useSharedBed } from '../support/suite.ts';

const bed = useSharedBed();
const { INHERITANCE_STEPS = 6, PROPERTY_SEED = 1 } = process.env;

const FAILURE_POLICY = {
  podFailurePolicy: { rules: [{ action: 'FailJob', onExitCodes: { operator: 'In', values: [42] } }] },
};
const PER_INDEX = { completionMode: 'Indexed', completions: 1, backoffLimitPerIndex: 1 };
const manifests = fc.record({
  image: fc.constantFrom('shop:1', 'shop:latest'),
  container: fc.constantFrom({}, { imagePullPolicy: 'IfNotPresent' }, { imagePullPolicy: 'Always' }),
  pod: fc.constantFrom({}, { serviceAccountName: 'migrator' }),
  spec: fc.constantFrom(
    {},
    FAILURE_POLICY,
    PER_INDEX,
    { podReplacementPolicy: 'TerminatingOrFailed' },
    { backoffLimit: 6 },
  ),
});
const KNOWN_TRAPS = [{}, { spec: FAILURE_POLICY }, { image: 'shop:latest' }, { spec: PER_INDEX }];

function comparable({ spec: { selector: _, managedBy: __, template, ...spec } }) {
  return { ...spec, labels: { ...withoutKeys(template.metadata.labels, GENERATED_LABELS) }, pod: template.spec };
}

test.concurrent.for([HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE])('whatever $name changes', async (installer) => {
  const [space, plain] = [await bed.space(), await bed.space({ enabled: false })];
  const drawn = fc.sample(manifests, { seed: Number(PROPERTY_SEED), numRuns: Number(INHERITANCE_STEPS) });
  for (const [step, { spec, ...options }] of [...KNOWN_TRAPS, ...drawn].entries()) {
    const manifest = job({
      ...options,
      podLabels: { step: String(step) },
      spec: { backoffLimit: undefined, ...spec },
    });
    await ok(installer.deploy(space, [manifest]));
    await space.ran();
    const fresh = await bed.api('POST', plain.path('batch/v1', 'jobs?dryRun=All'), manifest);
    expect(comparable(await space.declared()), `step ${step}`).toEqual(comparable(fresh));
  }
});

test.concurrent('a field that only a failed revision had is gone from the next run', async () => {
  const space = await bed.space();
  await ok(HELM_3.deploy(space, [job()]));
  await space.ran();
  const broken = object('v1', 'Service', 'broken', { spec: { ports: [{ port: 0 }] } });
  await fails(HELM_3.deploy(space, [job({ image: 'shop:2', container: { args: ['--drop'] } }), broken]));
  await space.ran();
  await ok(HELM_3.deploy(space, [job({ image: 'shop:3' })]));
  expect((await space.ran()).at(-1)).toBe('shop:3');
  expect((await space.declared()).spec.template.spec.containers[0].args).toBeUndefined();
});
