import { afterAll } from 'vitest';
import { removeFolder, scratchFolder } from '../../src/sandbox/cleanup.ts';

/** Returns a maker of temporary folders that go when the file's tests end. */
export function useFolders(): () => string {
  const made: string[] = [];
  afterAll(() => {
    for (const folder of made) removeFolder(folder);
  });
  return () => {
    made.push(scratchFolder());
    return made.at(-1);
  };
}
