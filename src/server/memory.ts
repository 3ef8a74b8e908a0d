// V8 sizes its heap for the machine, and would let garbage grow far past a small container's limit.
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

/** A large body leaves many times its size behind: its chunks, their sum, its text and its parsed form. */
const BODY_BYTES_PER_COLLECTION = 2 * 1024 * 1024;

let collect: (() => void) | undefined;
let uncollected = 0;

export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=20');
  setFlagsFromString('--expose-gc');
  collect = runInNewContext('gc');
}

export function noteGarbage(bodyBytes: number): void {
  uncollected += bodyBytes;
  if (uncollected < BODY_BYTES_PER_COLLECTION) return;
  uncollected = 0;
  setImmediate(() => collect?.());
}
