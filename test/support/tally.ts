import type { Reporter, TestModule } from 'vitest/node';

/** Ends a run with why tests were skipped, which the default reporter leaves out, and a total on one plain line. */
export default class Tally implements Reporter {
  onTestRunEnd(modules: readonly TestModule[]) {
    const results = modules.flatMap((module) => [...module.children.allTests()].map((test) => test.result()));
    const count = (state) => results.filter((result) => result.state === state).length;
    for (const note of new Set(results.flatMap((result) => (result.state === 'skipped' && result.note) || []))) {
      console.log(`Skipped: ${note}`);
    }
    const brokenFiles = modules.filter(
      (module) => !module.ok() && [...module.children.allTests('failed')].length === 0,
    );
    console.log(
      `${count('passed')} passed, ${count('failed') + brokenFiles.length} failed${count('skipped') ? `, ${count('skipped')} skipped` : ''}`,
    );
  }
}
