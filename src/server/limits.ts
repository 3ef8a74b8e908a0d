const MIB = 1024 * 1024;

/** The API server takes objects of up to 3 MiB, and a review of an update carries two. */
export const MAX_BODY_BYTES = 7 * MIB;
/** Real Jobs stay below 30 levels, `managedFields` included. Deeper input could overflow the stack. */
export const MAX_DEPTH = 100;
/** Parsed, each value costs far more than the two bytes it may take on the wire. */
export const MAX_VALUES = 100_000;

/** Smaller bodies need no budget: the number of connections bounds their sum. */
export const SMALL_BODY_BYTES = 32 * 1024;
export const LARGE_BODY_BUDGET_BYTES = MAX_BODY_BYTES;
/** The API server opens one for each review, and Helm 3 creates all of a release's Jobs at once. */
export const MAX_CONNECTIONS = 768;

/** No webhook of ours has a longer timeout, so nobody waits for a request that is slower to arrive. */
export const REQUEST_TIMEOUT_MS = 10_000;
/** The API server closes idle connections at 90 s. Were we first, it could send a review into a closing one. */
export const KEEP_ALIVE_MS = 120_000;
