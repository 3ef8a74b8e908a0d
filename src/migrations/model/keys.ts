// The names that users write or select by, and those of Kubernetes. The names that jobgate stores are in codec.ts.

export const ENABLED_LABEL = 'jobgate.io/migrations';
export const MIGRATION_LABEL = 'jobgate.io/migration';
export const WAIT_FOR_LABEL = 'jobgate.io/wait-for';
export const STRATEGY_ANNOTATION = 'jobgate.io/strategy';
export const CONCURRENCY_ANNOTATION = 'jobgate.io/concurrency';
export const RERUN_ANNOTATION = 'jobgate.io/rerun';

/** Selects the Jobs and the orphans of a declared name. */
export const NAME_LABEL = 'jobgate.io/name';
/** Selects those of a migration whose declared name changes, such as `db-migrate` for `db-migrate-7`. */
export const MIGRATION_NAME_LABEL = 'jobgate.io/migration-name';

/** Labels that the API server adds to a Job's template. */
export const JOB_NAME_LABEL = 'batch.kubernetes.io/job-name';
export const JOB_NAME_LABELS = ['job-name', JOB_NAME_LABEL];
export const CONTROLLER_UID_LABEL = 'batch.kubernetes.io/controller-uid';
export const GENERATED_LABELS = [...JOB_NAME_LABELS, 'controller-uid', CONTROLLER_UID_LABEL];
