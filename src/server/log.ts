import { type Logger, pino } from 'pino';

/** If nobody reads the log, lines are dropped past this, and reviews go on. */
const MAX_BUFFERED_BYTES = 4 * 1024 * 1024;
const BATCH_BYTES = 64 * 1024;
const FLUSH_MS = 50;

/** JSON lines on standard output, written in batches, off the path of any review. */
export function createLog(level: string): Logger {
  const output = pino.destination({
    sync: false,
    minLength: BATCH_BYTES,
    maxWrite: 2 * BATCH_BYTES,
    maxLength: MAX_BUFFERED_BYTES,
  });
  setInterval(() => output.flush(), FLUSH_MS).unref();
  return pino({ level, base: undefined, formatters: { level: (label) => ({ level: label }) } }, output);
}
