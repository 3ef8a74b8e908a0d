/**
 * A long scenario is played with each installer, or with each of several inputs. CI has 25 minutes, so under
 * `SAMPLE=1` it takes the first and the last, which are the ones that differ most.
 */
export function sampled<T>(cases: T[], count: 1 | 2 = 2): T[] {
  return process.env.SAMPLE ? [cases[0], cases.at(-1)].slice(0, count) : cases;
}
