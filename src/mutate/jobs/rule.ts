import type { AdmissionRequest } from '../../admission/request.ts';
import type { Rule } from '../../admission/rule.ts';
import { checked } from '../../basics/wire.ts';
import { JOBS } from '../../cluster/kinds.ts';
import { nameOf } from '../../cluster/metadata.ts';
import { recognize, type Words } from '../../migrations/decide/recognition.ts';
import { requesterOf } from '../../migrations/decide/requester.ts';
import type { Write } from '../../migrations/decide/write.ts';
import type { MigrationSettings } from '../../migrations/io/facts.ts';
import { reviewWrite } from '../../migrations/io/review.ts';
import { MIGRATIONS } from './declaration.ts';

export function migrationsRule(settings: MigrationSettings): Rule {
  return {
    declaration: MIGRATIONS,
    review: async (request, context) =>
      reviewWrite(writeIn(request, settings.words), { ...context, settings, user: request.userInfo ?? {} }),
  };
}

function writeIn(request: AdmissionRequest, words: Words): Write {
  const job = checked(JOBS.schema, request.object, 'request.object');
  const old = request.operation === 'UPDATE' ? checked(JOBS.schema, request.oldObject, 'request.oldObject') : undefined;
  const requester = requesterOf(request, job, old);
  return {
    job,
    old,
    ref: { namespace: request.namespace || job.metadata.namespace || 'default', name: nameOf(job) },
    requester,
    recognition: recognize(job, words, requester.isArgoCd),
    isDryRun: request.dryRun === true,
    now: Date.now(),
    id: request.uid,
  };
}
