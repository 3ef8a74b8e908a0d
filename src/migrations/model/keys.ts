/** Labels and annotations that users set. */
export const ENABLED_LABEL = 'jobgate.io/migrations';
export const MIGRATION_LABEL = 'jobgate.io/migration';
export const STRATEGY_ANNOTATION = 'jobgate.io/strategy';
export const CONCURRENCY_ANNOTATION = 'jobgate.io/concurrency';
export const RERUN_ANNOTATION = 'jobgate.io/rerun';

/** Annotations that are addressed to the webhook, which removes them. */
export const RUN_AGAIN_ANNOTATION = 'jobgate.io/run-again';
export const OWN_CREATE_ANNOTATION = 'jobgate.io/own-create';

/** Labels and annotations that jobgate sets. They are a stored format: see docs/configuration.md. */
export const NAME_LABEL = 'jobgate.io/name';
export const HASH_LABEL = 'jobgate.io/hash';
export const ROLE_LABEL = 'jobgate.io/role';
export const SEQUENCE_ANNOTATION = 'jobgate.io/sequence';
export const RELEASE_ANNOTATION = 'jobgate.io/release';
export const REVISION_ANNOTATION = 'jobgate.io/revision';
export const RECORD_ANNOTATION = 'jobgate.io/record-uid';
export const RUN_ANNOTATION = 'jobgate.io/run-uid';
export const SUPERSEDED_ANNOTATION = 'jobgate.io/superseded';
export const REPLACES_ANNOTATION = 'jobgate.io/replaces';
export const CHANGES_ANNOTATION = 'jobgate.io/changes';
export const HOLD_ANNOTATION = 'jobgate.io/hold';
export const CLEARS_ANNOTATION = 'jobgate.io/clears';
export const DECLARED_ANNOTATION = 'jobgate.io/declared';
export const DONE_ANNOTATION = 'jobgate.io/done';
export const ORIGIN_ANNOTATION = 'jobgate.io/origin';
export const DIGESTS_ANNOTATION = 'jobgate.io/input-digests';
export const DISPLACED_ANNOTATION = 'jobgate.io/displaced';
export const LAST_REVISION_ANNOTATION = 'jobgate.io/last-revision';
export const RESTORED_ANNOTATION = 'jobgate.io/restored';
export const SAVED_APPLY_ANNOTATION = 'jobgate.io/last-applied';
/** On a pod that was parted from its Job. */
export const ORPHAN_ANNOTATION = 'jobgate.io/orphan';

export const OWN_LABELS = [NAME_LABEL, HASH_LABEL, ROLE_LABEL];
/** These describe one Job, so none of them passes to its successor. */
export const OWN_ANNOTATIONS = [
  SEQUENCE_ANNOTATION,
  RELEASE_ANNOTATION,
  REVISION_ANNOTATION,
  RECORD_ANNOTATION,
  RUN_ANNOTATION,
  SUPERSEDED_ANNOTATION,
  REPLACES_ANNOTATION,
  CHANGES_ANNOTATION,
  HOLD_ANNOTATION,
  CLEARS_ANNOTATION,
  DECLARED_ANNOTATION,
  DONE_ANNOTATION,
  ORIGIN_ANNOTATION,
  DIGESTS_ANNOTATION,
  DISPLACED_ANNOTATION,
  LAST_REVISION_ANNOTATION,
  RESTORED_ANNOTATION,
  SAVED_APPLY_ANNOTATION,
];

/** Labels that the API server adds to a Job's template. */
export const JOB_NAME_LABEL = 'batch.kubernetes.io/job-name';
export const JOB_NAME_LABELS = ['job-name', JOB_NAME_LABEL];
export const CONTROLLER_UID_LABEL = 'batch.kubernetes.io/controller-uid';
export const GENERATED_LABELS = [...JOB_NAME_LABELS, 'controller-uid', CONTROLLER_UID_LABEL];

/** Set by a client-side `kubectl apply`. */
export const LAST_APPLIED_ANNOTATION = 'kubectl.kubernetes.io/last-applied-configuration';
/**
 * Added to that annotation on a successor that jobgate creates. With the exact text, applying the same file again
 * after a refusal would send no write to release the Job.
 */
export const UNCOMMITTED_PADDING = ' ';
