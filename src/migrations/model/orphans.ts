// Pods that have outlived their Job. One name cannot hold two Jobs, so under `replace` a run goes on as an orphan.
import * as v from 'valibot';
import { readJson } from '../../basics/wire.ts';
import { type Changes, pick } from '../../cluster/edit.ts';
import type { Pod } from '../../cluster/kinds.ts';
import { annotationOf, labelOf, nameOf } from '../../cluster/metadata.ts';
import * as keys from './keys.ts';
import { containerAtWork, isLive, restartsOf, resultOf, workingNames } from './pods.ts';
import { type Attempt, notesOn, type Phase, type Run, type Viewpoint } from './run.ts';

/** Kubernetes' default for `backoffLimit`. */
const DEFAULT_RESTART_LIMIT = 6;

/** What the Job used to know and enforce. A stored format: see docs/configuration.md. */
const termsSchema = v.object({
  hash: v.string(),
  working: v.array(v.string()),
  startedAt: v.optional(v.string()),
  /** In milliseconds since the epoch. */
  deadline: v.optional(v.number()),
  restartLimit: v.number(),
  /** The pods that were still at it. Earlier ones failed and were retried, so they do not decide the result. */
  deciding: v.optional(v.array(v.string())),
  /** Under `failed-pods: Keep`, it stays for its logs if it fails. */
  keepsFailure: v.boolean(),
});

export interface Orphan extends Attempt {
  job?: undefined;
  /** Present if jobgate parted the pods from their Job, and so has to look after them. */
  terms?: v.InferOutput<typeof termsSchema>;
}

/** The pods must be those of one Job. */
export function orphanOf(pods: [Pod, ...Pod[]], { sidecars, now }: Viewpoint): Orphan {
  const [first] = pods;
  const terms = readJson(termsSchema, annotationOf(first, keys.ORPHAN_ANNOTATION));
  const working = terms?.working ?? workingNames(first.spec, sidecars);
  const container = pods.map((pod) => containerAtWork(pod, working, now)).find(Boolean);

  function phase(): Phase {
    const live = pods.filter((pod) => isLive(pod, now));
    // The garbage collector is about to delete a pod whose owner is gone.
    const isDoomed = ({ metadata }: Pod): boolean =>
      Boolean(metadata.deletionTimestamp || (!terms && metadata.ownerReferences?.length));
    if (live.length > 0 && live.every(isDoomed)) return 'Terminating';
    if (container) return 'Running';
    const deciding = pods.filter((pod) => terms?.deciding?.includes(nameOf(pod)));
    const results = (deciding.length > 0 ? deciding : pods).map((pod) => resultOf(pod, working));
    if (live.some((pod) => !resultOf(pod, working))) return 'Starting';
    return results.every((result) => result === 'Succeeded') ? 'Succeeded' : 'Failed';
  }

  return {
    name: labelOf(first, keys.JOB_NAME_LABEL) ?? '',
    uid: labelOf(first, keys.CONTROLLER_UID_LABEL) ?? '',
    hash: terms?.hash ?? '',
    phase: phase(),
    pods,
    working,
    container,
    startedAt: terms?.startedAt ?? first.metadata.creationTimestamp ?? undefined,
    terms,
    ...notesOn(first),
  };
}

/** Nothing creates pods for an orphan, so it must already have all that it needs. */
export function canBeOrphaned({ job, pods }: Run): boolean {
  const needed = (job.spec.completions ?? 1) - (job.status?.succeeded ?? 0);
  return !job.spec.managedBy && needed <= pods.filter(({ metadata }) => !metadata.deletionTimestamp).length;
}

/** The labels and annotations that a run's pods get before they lose their Job. */
export function orphanMarks(run: Run, keepsFailure: boolean): { labels: Changes; annotations: Changes } {
  const { job, hash, working, startedAt } = run;
  const { activeDeadlineSeconds, backoffLimit } = job.spec;
  const deadline = activeDeadlineSeconds ? Date.parse(startedAt ?? '') + activeDeadlineSeconds * 1000 : undefined;
  const restartLimit = backoffLimit ?? DEFAULT_RESTART_LIMIT;
  const deciding = run.pods.filter(({ metadata }) => !metadata.deletionTimestamp).map(nameOf);
  const handedOn = [
    keys.RELEASE_ANNOTATION,
    keys.REVISION_ANNOTATION,
    keys.RECORD_ANNOTATION,
    keys.DIGESTS_ANNOTATION,
    keys.ORIGIN_ANNOTATION,
    keys.DISPLACED_ANNOTATION,
  ];
  return {
    labels: { [keys.NAME_LABEL]: run.name },
    annotations: {
      ...pick(job.metadata.annotations, handedOn),
      [keys.ORPHAN_ANNOTATION]: JSON.stringify({
        hash,
        working,
        startedAt,
        deadline,
        restartLimit,
        deciding,
        keepsFailure,
      }),
    },
  };
}

/** The limit of its Job that an unfinished orphan has passed, in the Job controller's words. */
export function limitPassed(orphan: Orphan, now: number): 'DeadlineExceeded' | 'BackoffLimitExceeded' | undefined {
  const { terms, pods, working, phase } = orphan;
  if (!terms || (phase !== 'Running' && phase !== 'Starting')) return undefined;
  if (terms.deadline !== undefined && now >= terms.deadline) return 'DeadlineExceeded';
  const restarts = pods.reduce((sum, pod) => sum + restartsOf(pod, working), 0);
  return restarts >= Math.max(terms.restartLimit, 1) ? 'BackoffLimitExceeded' : undefined;
}
