/** Time as background work sees it. It is passed in, so that a test can move it instead of waiting. */
export interface Clock {
  /** Milliseconds since the epoch, to compare with the times on objects. */
  now(): number;
  /** Milliseconds that never go back, to measure a span. */
  elapsed(): number;
  /** Calls `action` after a delay, unless the returned function is called first. */
  after(milliseconds: number, action: () => void): () => void;
}

/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export const SYSTEM_CLOCK: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  after(milliseconds, action) {
    const timer = setTimeout(action, Math.min(milliseconds, MAX_TIMER_MS));
    return () => clearTimeout(timer);
  },
};
