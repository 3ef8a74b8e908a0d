import type { AdmissionRequest } from '../../admission/request.ts';
import type { Declaration, Rule } from '../../admission/rule.ts';
import { unchecked, type Verdict } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import { checked } from '../../basics/wire.ts';
import { patchBetween } from '../../cluster/edit.ts';
import { ApiError } from '../../cluster/errors.ts';
import { JOBS } from '../../cluster/kinds.ts';
import { nameOf } from '../../cluster/metadata.ts';
import { reviewCreate } from '../../migrations/admit/create.ts';
import { reviewUpdate } from '../../migrations/admit/update.ts';
import type { AdmissionSettings, Review, Write } from '../../migrations/admit/write.ts';
import { migrationOf, withLiveMarks } from '../../migrations/model/declared.ts';
import { requesterOf } from '../../migrations/model/requester.ts';
import { noticeOf } from '../../migrations/report/events.ts';

/** Hooks have a webhook of their own, which reviews them in the same way. */
export function migrationsRule(declaration: Declaration, settings: AdmissionSettings): Rule {
  return { declaration, review: (request, context) => review(writeIn(request), { ...context, settings }) };
}

async function review(write: Write, context: Review): Promise<Verdict> {
  const { old, job, ref } = write;
  try {
    const verdict = await (old ? reviewUpdate(write, old, context) : reviewCreate(write, context));
    if (verdict.outcome !== 'refused' || !old) return verdict;
    const deed = { job: old, type: 'Warning', reason: 'MigrationRefused', message: verdict.reason } as const;
    return { ...verdict, event: noticeOf({ ...ref, name: migrationOf(old) }, deed) };
  } catch (error) {
    if (error instanceof TypeError || error instanceof RangeError) throw error;
    // Another webhook's words may quote the Job, so they are for the client and not for the log.
    const cause = error instanceof ApiError ? `the API server answered HTTP ${error.status}` : causeOf(error);
    const failed = `Job ${ref.name} was not checked`;
    // An unchanged PUT lacks jobgate's fields, and would fail without them.
    const patch = old && patchBetween(job, withLiveMarks(job, old));
    return { ...unchecked(`${failed}: ${cause}`), warnings: [`${failed}: ${causeOf(error)}`], patch };
  }
}

function writeIn(request: AdmissionRequest): Write {
  const sent = checked(JOBS.schema, request.object, 'request.object');
  const old = request.operation === 'UPDATE' ? checked(JOBS.schema, request.oldObject, 'request.oldObject') : undefined;
  const ref = { namespace: request.namespace || sent.metadata.namespace || 'default', name: nameOf(sent) };
  const job = { ...sent, metadata: { ...sent.metadata, namespace: ref.namespace } };
  return { job, old, ref, requester: requesterOf(request, job, old), user: request.userInfo ?? {} };
}
