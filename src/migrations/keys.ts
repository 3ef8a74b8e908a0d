// The names that users write or select by, and those of Kubernetes.

export const ENABLED_LABEL = 'jobgate.io/migrations';
export const MIGRATION_LABEL = 'jobgate.io/migration';
export const WAIT_FOR_LABEL = 'jobgate.io/wait-for';
export const RERUN_ANNOTATION = 'jobgate.io/rerun';

/** The value of `spec.managedBy` that keeps the Job controller away from a declared Job. */
export const MANAGER = 'jobgate.io/migrations';
/** The declared name. It is on the declared Job, its runs and their pods, and so is the next label. */
export const NAME_LABEL = 'jobgate.io/name';
/** The name of the Migration, such as `db-migrate` for the Job `db-migrate-7`. */
export const MIGRATION_NAME_LABEL = 'jobgate.io/migration-name';
export const HASH_LABEL = 'jobgate.io/hash';
/** `run` on a run. */
export const ROLE_LABEL = 'jobgate.io/role';
/** On a pod, the name of its run, or the UID of its plain Job. */
export const RUN_LABEL = 'jobgate.io/run';

/** Labels that the API server adds to a Job's template. */
export const JOB_NAME_LABEL = 'batch.kubernetes.io/job-name';
export const JOB_NAME_LABELS = ['job-name', JOB_NAME_LABEL];
export const CONTROLLER_UID_LABEL = 'batch.kubernetes.io/controller-uid';
export const CONTROLLER_UID_LABELS = ['controller-uid', CONTROLLER_UID_LABEL];
export const GENERATED_LABELS = [...JOB_NAME_LABELS, ...CONTROLLER_UID_LABELS];
