// Pods that still wait although nothing holds them, as they do while no replica leads.
import { surveyGates } from '../gate/observe.ts';
import { workloadOf } from '../gate/pods.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';

/** The leader has lifted a gate well within this of its time. */
const GRACE_MS = 5000;

export const overdueGates: Check = { name: 'overdue-gates', run };

async function* run({ cluster, namespace, words }: Scope): AsyncGenerator<Finding> {
  const then = Date.now() - GRACE_MS;
  for await (const { cohort, decision } of surveyGates(cluster, namespace, words, then)) {
    if (decision.do === 'wait' || cohort.since > then) continue;
    const [pod] = cohort.pods;
    const home = pod.metadata.namespace ?? '';
    yield {
      subject: workloadOf(pod).replace('/', ` ${home}/`),
      problem: `${cohort.pods.length} of its pods have been gated since ${pod.metadata.creationTimestamp}, although nothing is left to wait for`,
      remedy: command('jobgate', 'resume', '-n', home, '--yes'),
    };
  }
}
