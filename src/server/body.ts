import { MalformedError, parseJson } from '../basics/wire.ts';
import { LARGE_BODY_BUDGET_BYTES, MAX_DEPTH, MAX_VALUES } from './limits.ts';
import { noteGarbage } from './memory.ts';

/** A request that is turned away before any rule sees it. */
export class RejectedError extends Error {
  readonly statusCode: number;

  constructor(statusCode: number, message: string) {
    super(message);
    this.statusCode = statusCode;
  }
}

const QUOTE = 0x22;
const COMMA = 0x2c;
const BACKSLASH = 0x5c;
/** Setting this bit turns a square bracket into the curly one. */
const CURLY = 0x20;
const OPEN = 0x7b;
const CLOSE = 0x7d;

/** Unlike Fastify's parser, this one takes `__proto__`, which is a valid key of any Kubernetes map. */
export function parseBody(body: Buffer): unknown {
  checkSize(body);
  return parseJson(body.toString(), 'the body');
}

/** Measures the structure before the parser spends memory on it. */
function checkSize(body: Buffer): void {
  let depth = 0;
  let values = 0;
  for (let at = 0; at < body.length; at++) {
    const byte = body[at] ?? 0;
    if (byte === QUOTE) {
      for (at++; at < body.length && body[at] !== QUOTE; at++) if (body[at] === BACKSLASH) at++;
    } else if (byte === COMMA) {
      values++;
    } else if ((byte | CURLY) === OPEN) {
      values++;
      if (++depth > MAX_DEPTH) throw new MalformedError(`the body is nested deeper than ${MAX_DEPTH} levels`);
    } else if ((byte | CURLY) === CLOSE) {
      depth--;
    }
  }
  if (values > MAX_VALUES) throw new RejectedError(413, `the body holds more than ${MAX_VALUES} values`);
}

/** Bounds the memory that large bodies hold at once. */
export class BodyBudget {
  #spent = 0;

  /** Returns the function that gives the bytes back. */
  reserve(bytes: number): () => void {
    if (this.#spent + bytes > LARGE_BODY_BUDGET_BYTES) throw new RejectedError(503, 'too many large reviews at once');
    this.#spent += bytes;
    return () => {
      this.#spent -= bytes;
      noteGarbage(bytes);
    };
  }
}
