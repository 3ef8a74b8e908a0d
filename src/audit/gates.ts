// Pods whose wait will not end by itself, and pods that still wait although nothing holds them.

import { refOf, timestampOf } from '../cluster/metadata.ts';
import { surveyGates } from '../gate/observe.ts';
import { describeGate, isTrouble, titleOf } from '../gate/words.ts';
import { COMMAND_SETTINGS } from '../migrations/io/settings.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';

/** The leader has lifted a gate well within this of its time. */
const GRACE_MS = 10_000;

export const overdueGates: Check = { name: 'overdue-gates', absent: 'the Migration resource is not installed', run };

async function* run({ cluster, namespace, words, readsSecrets = true }: Scope): AsyncGenerator<Finding> {
  for (const judged of await surveyGates(cluster, namespace, { ...COMMAND_SETTINGS, words, readsSecrets })) {
    const { version, decision } = judged;
    const home = refOf(version.first).namespace;
    const isOverdue = decision.do !== 'wait' && Date.now() - version.since > GRACE_MS;
    if (!isOverdue && !isTrouble(judged, Date.now())) continue;
    yield {
      subject: titleOf(version),
      problem: `${version.gated.length} of its pods have been gated since ${timestampOf(version.since)}. ${describeGate(judged)}`,
      remedy: isOverdue ? command('jobgate', 'resume', '-n', home, '--yes') : command('jobgate', 'status', '-n', home),
    };
  }
}
