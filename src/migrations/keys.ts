/** Labels and annotations that users set. */
export const ENABLED_LABEL = 'jobgate.io/migrations';
export const MIGRATION_LABEL = 'jobgate.io/migration';
export const STRATEGY_ANNOTATION = 'jobgate.io/strategy';
export const CONCURRENCY_ANNOTATION = 'jobgate.io/concurrency';
export const RERUN_ANNOTATION = 'jobgate.io/rerun';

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

/** Labels that the API server adds to a Job's template. */
export const JOB_NAME_LABELS = ['job-name', 'batch.kubernetes.io/job-name'];
export const CONTROLLER_UID_LABEL = 'batch.kubernetes.io/controller-uid';
export const GENERATED_LABELS = [...JOB_NAME_LABELS, 'controller-uid', CONTROLLER_UID_LABEL];

/** Set by a client-side `kubectl apply`. */
export const LAST_APPLIED_ANNOTATION = 'kubectl.kubernetes.io/last-applied-configuration';
