import { defineConfig } from 'vitest/config';
import SlowFirst from './test/support/sequencer.ts';

// No test mocks a module, so a worker loads each one once.
const isolate = false;

const withControlPlane = {
  isolate,
  globalSetup: 'test/support/global-setup.ts',
  // Generous: they end a hang, and measure nothing.
  testTimeout: 240_000,
  hookTimeout: 240_000,
};

const withSharedSandbox = { ...withControlPlane, globalSetup: 'test/support/shared-setup.ts' };

// `.ci/run` has no time for these, so the workflow gives them a job of their own.
const EXTENDED = [
  ...['audit', 'confined', 'deletion-guard', 'external-certificate', 'faults', 'gitops', 'image', 'input-key'],
  ...['installation', 'monitoring', 'package', 'policies', 'races', 'registration', 'release', 'replacement'],
].map((name) => `test/conformance/${name}.test.ts`);

// These get the machine to themselves. Beside other tests, their reviews would miss the API server's time limits.
const TWIN = 'test/conformance/twin.test.ts';
const FLOOD = 'test/conformance/flood.test.ts';

export default defineConfig({
  test: {
    // A test often waits for its control plane. Four keep two cores busy.
    maxWorkers: 4,
    maxConcurrency: 4,
    sequence: { sequencer: SlowFirst },
    // Failures in full, and a summary. `--reporter=verbose` lists every test.
    reporters: ['minimal', './test/support/tally.ts'],
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/unit/**/*.test.ts'],
          isolate,
          testTimeout: 120_000,
          hookTimeout: 120_000,
        },
      },
      { test: { name: 'core', include: ['test/core/**/*.test.ts'], ...withSharedSandbox } },
      {
        test: {
          name: 'conformance',
          include: ['test/conformance/**/*.test.ts'],
          exclude: [...EXTENDED, TWIN, FLOOD],
          ...withSharedSandbox,
        },
      },
      { test: { name: 'extended', include: EXTENDED, ...withSharedSandbox } },
      { test: { name: 'twin', include: [TWIN], ...withControlPlane, sequence: { groupOrder: 3 } } },
      { test: { name: 'flood', include: [FLOOD], ...withControlPlane, sequence: { groupOrder: 4 } } },
      // A flood gets the machine to itself. Beside other tests, its senders would miss the server's time limits.
      {
        test: { name: 'load', include: ['test/load/**/*.test.ts'], testTimeout: 240_000, sequence: { groupOrder: 1 } },
      },
      { test: { name: 'controllers', include: ['test/controllers/**/*.test.ts'], ...withControlPlane } },
      // So does a real node, whose containers take what the control plane leaves.
      {
        test: {
          name: 'node',
          include: ['test/node/**/*.test.ts'],
          globalSetup: 'test/node/setup.ts',
          testTimeout: 600_000,
          hookTimeout: 600_000,
          sequence: { groupOrder: 2 },
        },
      },
    ],
  },
});
