import type { Verdict } from '../admission/verdict.ts';
import { printable, truncate } from '../basics/text.ts';

const MAX_WARNING_LENGTH = 1024;
const MAX_MESSAGE_LENGTH = 4096;

/** The AdmissionReview that carries a verdict. */
export function envelopeOf(uid: string, { outcome, reason, detail, patch, warnings }: Verdict): string {
  const allowed = outcome !== 'refused';
  const hasPatch = allowed && patch !== undefined && patch.length > 0;
  const message = allowed ? '' : printable(truncate(detail ? `${reason}: ${detail}` : reason, MAX_MESSAGE_LENGTH));
  const response = {
    uid,
    allowed,
    status: allowed ? undefined : { code: 403, reason: 'Forbidden', message },
    patchType: hasPatch ? 'JSONPatch' : undefined,
    patch: hasPatch ? Buffer.from(JSON.stringify(patch)).toString('base64') : undefined,
    warnings: warnings?.length
      ? warnings.map((warning) => `jobgate: ${printable(truncate(warning, MAX_WARNING_LENGTH))}`)
      : undefined,
  };
  return JSON.stringify({ apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', response });
}
