import { BaseSequencer, type TestSpecification } from 'vitest/node';

const SMALL_BUT_SLOW = /\/(image|package|upgrade)\.test\.ts$/;

/** In a fresh clone Vitest starts the largest files first, and a run would end with a small, slow one alone. */
export default class SlowFirst extends BaseSequencer {
  async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) => (SMALL_BUT_SLOW.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => a.project.name.localeCompare(b.project.name) || rank(a) - rank(b));
  }
}
