// Mutated reviews of Jobs, with facts behind them, so that they reach every decision and not only the first lookup.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MalformedError } from '../../src/basics/wire.ts';
import { migrationsRule } from '../../src/mutate/jobs/rule.ts';
import { mutationsOf, SEEDED } from '../support/arbitraries.ts';
import { applyPatch } from '../support/https.ts';
import { MemoryCluster } from '../support/memory-cluster.ts';
import { job, review } from '../support/objects.ts';
import { BY_APPLY, run, SETTINGS } from '../support/runs.ts';

const rule = migrationsRule({ ...SETTINGS, abilities: { canHold: async () => true } });
const live = (options) => run(1, { keepsName: true, annotations: BY_APPLY, ...options });
const edited = ({ job: old }) => ({ ...old, spec: { ...old.spec, template: job({ image: 'shop:2' }).spec.template } });

test.for([
  { name: 'an unchanged create', stored: run(1), sent: job({ annotations: BY_APPLY }), reaches: 'receipt' },
  {
    name: 'a create during a run',
    stored: run(1, { state: 'Running' }),
    sent: job({ image: 'shop:2' }),
    reaches: 'queued',
  },
  { name: 'a restore', stored: run(2), sent: run(1).job, reaches: 'receipt' },
  { name: 'a change', stored: live(), reaches: 'replaced' },
  { name: 'a change during a run', stored: live({ state: 'Running' }), reaches: 'queued' },
  { name: 'a change of a stand-in', stored: live({ role: 'placeholder' }), reaches: 'replaced' },
])('$name is answered with a patch that applies, or is called malformed', async ({ stored, sent, reaches }) => {
  const outcomes = new Set();
  const property = fc.asyncProperty(
    mutationsOf({ job: sent ?? edited(stored), old: sent ? undefined : stored.job }),
    async (text) => {
      const { job: object, old } = JSON.parse(text);
      const cluster = new MemoryCluster({
        namespaces: [{ metadata: { name: 'shop', annotations: { 'jobgate.io/concurrency': 'Queue' } } }],
        jobs: [stored.job],
        pods: stored.pods.map((pod) => ({ ...pod, metadata: { ...pod.metadata, namespace: 'shop' } })),
      });
      const { request } = review(object, { operation: sent ? 'CREATE' : 'UPDATE', oldObject: old });
      try {
        const { outcome, patch } = await rule.review(request, {
          cluster,
          mode: 'enforce',
          isTrusted: true,
          mayWrite: true,
        });
        outcomes.add(outcome);
        applyPatch(object, patch);
      } catch (error) {
        if (!(error instanceof MalformedError)) throw error;
      }
    },
  );
  await fc.assert(property, { ...SEEDED, numRuns: SEEDED.numRuns / 2 });
  expect(outcomes).toContain(reaches);
});
