// Helm does not own a hook's Job, and will not adopt it when the chart turns that hook into a plain Job.

import { NAMESPACES } from '../cluster/kinds.ts';
import { formatRef, labelOf } from '../cluster/metadata.ts';
import { ENABLED_LABEL } from '../migrations/keys.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';
import { surveyJobs } from './survey.ts';

export const leftoverHooks: Check = { name: 'leftover-hooks', run };

async function* run(scope: Scope): AsyncGenerator<Finding> {
  // Nothing shows whether a chart means to keep its hook, so this is nothing to raise an alert about.
  if (scope.own) return;
  for (const ref of (await surveyJobs(scope)).hooks) {
    const home = await scope.cluster.get(NAMESPACES, { name: ref.namespace });
    if (!home || labelOf(home, ENABLED_LABEL) !== 'enabled') continue;
    yield {
      subject: `Job ${formatRef(ref)}`,
      problem:
        'a Helm hook left it behind, so an upgrade that makes it a plain Job fails with "invalid ownership metadata"; it has finished, and is safe to delete',
      remedy: command('kubectl', 'delete', 'job', ref.name, '-n', ref.namespace),
    };
  }
}
