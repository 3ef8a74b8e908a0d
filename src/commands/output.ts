import { printable } from '../basics/text.ts';

/** Prints lines that may hold text from a file or a cluster. */
export function printLines(lines: string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(''));
}

export function printJson(value: unknown): void {
  // JSON leaves some characters raw that a terminal would act on.
  const escaped = JSON.stringify(value, null, 2).replace(
    /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
  process.stdout.write(`${escaped}\n`);
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** Lines of columns, spaced as kubectl's are. */
export function table(headings: string[], rows: (string | number | undefined)[][]): string[] {
  const cells = [headings, ...rows].map((row) => row.map((cell) => printable(String(cell ?? '')) || '<none>'));
  const widths = headings.map((_, column) => cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0));
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join('   ')
      .trimEnd(),
  );
}
