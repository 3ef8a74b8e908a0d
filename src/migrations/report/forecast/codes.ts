/** People name these in `check --allow`, so a code never changes. */
export const CODES = [
  'ttl',
  'uncounted-configmap',
  'version-label',
  'timestamp',
  'varying-name',
  'moving-tag',
  'sidecar',
  'waiter',
  'no-completions',
  'unhandled-job',
  'unknown-key',
  'misplaced-key',
  'invalid-value',
  'empty-input',
  'uncounted-secret',
  'harmful-command',
  'waits-for-nothing',
  'wait-circle',
  'waits-for-its-user',
  'no-wait',
  'pod-replacement',
  'pod-not-kept',
  'waits-for-post-hook',
  'deadline-at-gate',
  'gate-guess',
  'varying-value',
] as const;

export type Code = (typeof CODES)[number];

export interface Warning {
  code: Code;
  problem: string;
  cure: string;
}
