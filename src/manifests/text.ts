import { MalformedError } from '../basics/wire.ts';

/** A piece of a file that holds one value. */
export interface Chunk {
  text: string;
  /** Counted from 1. */
  line: number;
  /** The first line that is neither a separator nor a comment. */
  contentLine: number;
  isJson: boolean;
}

/** UTF-8, or the UTF-16 that Windows PowerShell's `>` writes. */
export function decodeText(bytes: Buffer): string {
  const [first, second] = bytes;
  const isLittle = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  const isBig = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  const encoding = isLittle ? 'utf-16le' : isBig ? 'utf-16be' : 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    const lenient = new TextDecoder(encoding).decode(bytes);
    throw new EncodingError(countLines(lenient.slice(0, lenient.indexOf('\ufffd'))) + 1, encoding);
  }
}

export class EncodingError extends MalformedError {
  readonly line: number;

  constructor(line: number, encoding: string) {
    super(`the text is not valid ${encoding.toUpperCase()}`);
    this.line = line;
  }
}

/** Splits as kubectl does, before parsing, so that a broken document does not hide the others. */
export function chunksOf(file: string): Chunk[] {
  // Files joined with `cat` keep their byte order marks.
  const text = file.replace(/\r\n?/g, '\n').replace(/^\ufeff/gm, '');
  const values = jsonValuesIn(text);
  let line = 1;
  return (values ?? text.split(/^(?=---(?:\s|$))/m)).map((piece) => {
    const content = piece.search(/^(?!---\s*(#.*)?$|%)[^\S\n]*[^#\s]/m);
    const chunk = {
      text: piece,
      line,
      isJson: values !== undefined,
      contentLine: line + countLines(piece.slice(0, content)),
    };
    line += countLines(piece);
    return content < 0 ? { ...chunk, text: '' } : chunk;
  });
}

/** `jq` prints one value after another with nothing between, which is not YAML. */
function jsonValuesIn(text: string): string[] | undefined {
  if (!/^\s*[{[]/.test(text)) return undefined;
  const values: string[] = [];
  let depth = 0;
  let start = 0;
  for (let at = 0; at < text.length; at++) {
    const character = text.charAt(at);
    if (character === '"') {
      for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === '\\') at++;
    } else if ('{['.includes(character)) {
      depth++;
    } else if ('}]'.includes(character) && --depth === 0) {
      values.push(text.slice(start, at + 1));
      start = at + 1;
    }
  }
  return text.slice(start).trim() === '' && values.every(isJson) ? values : undefined;
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function countLines(text: string): number {
  return text.split('\n').length - 1;
}
