// A chart that needs jobgate for its migration usually has other Jobs that fail an upgrade in the same way.

import { NAMESPACES } from '../cluster/kinds.ts';
import { formatRef } from '../cluster/metadata.ts';
import { MIGRATION_LABEL } from '../migrations/keys.ts';
import { policyOf } from '../migrations/model/policy.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';
import { surveyJobs } from './survey.ts';

export const unhandledJobs: Check = { name: 'unhandled-jobs', run };

async function* run(scope: Scope): AsyncGenerator<Finding> {
  for (const { release, ...ref } of (await surveyJobs(scope)).unhandled) {
    const home = await scope.cluster.get(NAMESPACES, { name: ref.namespace });
    // A Job from before the policy was set has no labels yet, and is handled at its next change.
    if (!home || policyOf({ metadata: {} }, home).jobs === 'All') continue;
    yield {
      subject: `Job ${formatRef(ref)}`,
      problem: `jobgate handles another Job of release ${release} but not this one, so its next change will fail with "field is immutable"; if it is safe to run again, label it, in its chart too, or annotate its Namespace with jobgate.io/jobs=All; otherwise set the label to false`,
      remedy: command('kubectl', 'label', 'job', ref.name, '-n', ref.namespace, `${MIGRATION_LABEL}=true`),
    };
  }
}
