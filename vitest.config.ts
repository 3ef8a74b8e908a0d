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

export default defineConfig({
  test: {
    // Each conformance file runs a control plane of its own, and often waits for it. Four keep two cores busy.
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
      { test: { name: 'conformance', include: ['test/conformance/**/*.test.ts'], ...withControlPlane } },
      { test: { name: 'controllers', include: ['test/controllers/**/*.test.ts'], ...withControlPlane } },
    ],
  },
});
