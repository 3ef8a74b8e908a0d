// Every wait of the handover, with the reason for its length.

/** Two of Fleet's longest waits for a sweep. Without jobgate, a revert after the first finds the objects gone too. */
export const REVERT_WINDOW_MS = 3_600_000;

/** A note is written during admission, a moment before the record that it describes. */
export const COMMIT_MS = 200;
/** After this long, the write that a note describes has failed or has been overtaken. */
export const COMMIT_DEADLINE_MS = 10_000;
/** The longest between two looks at anything that is still waited for. */
export const MAX_WAIT_MS = 60_000;

/** An agent that has another deployment to make starts on it at once, and within this time its record shows that. */
export const QUIET_MS = 5000;
/** Helm creates a release's namespace at most this long before it writes the first record. */
export const JUST_CREATED_MS = 60_000;

/** Most uninstalls are over by then, and cost no lookup of their objects. */
export const PATIENCE_MS = 2000;
/** An agent that has just started may sweep before it deploys, and gets this long to start on a reverted release. */
export const RETURN_MS = 30_000;
/** An uninstall that has not got past its hooks by then is taken to have failed in one. */
export const HOOKS_MS = 300_000;

/** A note that has nothing left to wait for is dropped after this long. It outlasts an uninstall that waits for hooks. */
export const NOTE_LIFE_MS = 3_600_000;
/** The note of a record that the agent did not write lasts as long as that record, which is looked for this often. */
export const CLAIM_RECHECK_MS = 600_000;
