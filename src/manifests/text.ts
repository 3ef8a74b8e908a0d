/** A piece of a file that holds one value. */
export interface Chunk {
  text: string;
  /** Counted from 1. */
  line: number;
  /** The first line that is neither a separator nor a comment. */
  contentLine: number;
  isJson: boolean;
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

export function countLines(text: string): number {
  return text.split('\n').length - 1;
}
