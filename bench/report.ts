export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

export function figure(value: number): string {
  return value.toLocaleString('en', { maximumSignificantDigits: 3 });
}

export function print(measure: string, result: string) {
  console.log(`  ${measure.padEnd(52)} ${result}`);
}

/** Prints a figure beside its target. */
export function judge(measure: string, value: number, unit: string, { min = 0, max = Number.POSITIVE_INFINITY }) {
  const target = min ? `${min}${unit} or more` : `${max}${unit} or less`;
  print(
    measure,
    `${(figure(value) + unit).padEnd(12)}target ${target}${value >= min && value <= max ? '' : ': MISSED'}`,
  );
}
