import { describe, expect, test } from 'vitest';
import { whyRun } from '../../src/migrations/decide/why.ts';
import { DEFAULT_POLICY } from '../../src/migrations/model/policy.ts';
import { progressOf } from '../../src/migrations/model/progress.ts';
import { job } from '../support/objects.ts';

const CREATED = '2026-01-01T00:00:00Z';
const content = (name, more = {}) => ({ hash: name, work: name.replace("'", ''), inputs: { script: 'a' }, ...more });
/** A name with a prime differs only in what is ignored. */
const entry = (name, result = undefined, more = {}) => ({
  ...content(name),
  job: name,
  uid: name,
  result,
  finishedAt: result && CREATED,
  ...more,
});
const [one, two, failed, running] = [
  entry('1', 'Succeeded'),
  entry('2', 'Succeeded'),
  entry('2', 'Failed'),
  entry('2'),
];
const retrying = entry('2', undefined, { failure: { exitCode: 137 } });
const rolledBack = entry('1', 'Skipped', { reason: 'rollback' });
const EDITED = { inputs: { script: 'b' } };
const UPGRADE = { revision: { isRollback: false, createdAt: Date.parse(CREATED) + 1000 }, isDeployed: true };
const ROLLBACK = { ...UPGRADE, revision: { ...UPGRADE.revision, isRollback: true } };
const ALWAYS = { 'run-when': 'Always' };

test.for([
  ['an install', '1', [], {}, 'run: first run'],
  ['a reinstall', '1', [], { hasEarlierInstallation: true }, 'run: no evidence'],
  ['new content', '2', [one], {}, 'run: changed'],
  ['an unchanged Job', '1', [one], { shown: one, ...UPGRADE }, 'show'],
  ['an ignored change', "1'", [one], {}, 'show'],
  ['an ignored change during a run', "2'", [running, one], {}, 'show'],
  ['an ignored change behind a stuck run', "2'", [running, one], { isStuck: () => true }, 'run: changed'],
  ['the same Job behind its own stuck run', '2', [running], { shown: running, isStuck: () => true }, 'show'],
  ['an ignored change during a retry', "2'", [retrying, one], {}, 'run: changed'],
  ['an ignored change that joined a run, which is now retrying', "2'", [retrying], { shown: retrying }, 'run: changed'],
  ['an ignored change that joined a run, which then failed', "2'", [failed], { shown: failed }, 'run: changed'],
  ['an ignored change after a failure', "2'", [failed, one], {}, 'run: changed'],
  ['a failed Job that is applied again', '2', [failed], { shown: failed, isDeployed: true }, 'show'],
  ['a failed Job and a new revision', '2', [failed], { shown: failed, ...UPGRADE }, 'run: retry'],
  ['a revision from before the failure', '2', [failed], { shown: failed, revision: { createdAt: 0 } }, 'show'],
  ['a failed Job that is made anew', '2', [failed], {}, 'run: retry'],
  [
    'a deployed input of a Job that was opted out',
    '1',
    [one],
    { shown: one, content: content('1', EDITED), isOptedOut: true, ...UPGRADE },
    'show',
  ],
  ['an input that was edited', '1', [one], { shown: one, content: content('1', EDITED) }, 'stay stale'],
  [
    'an input that was deployed',
    '1',
    [one],
    { shown: one, content: content('1', EDITED), isDeployed: true },
    'run: changed',
  ],
  [
    'an input that is new since the run',
    '1',
    [one],
    { shown: one, content: content('1', { inputs: { other: 'a' } }) },
    'show',
  ],
  ['a rollback', '1', [two, one], {}, 'pass: rollback'],
  ['a rollback after a failure', '1', [failed, one], {}, 'pass: rollback'],
  ['a rollback during a run', '1', [running, one], {}, 'pass: rollback'],
  ['a rollback under Run', '1', [two, one], { policy: { rollback: 'Run' } }, 'run: rollback'],
  ['an old image on another database', '1', [two, one], { content: content('1', EDITED) }, 'run: changed'],
  ['a return to content that had failed', '2', [entry('3', 'Succeeded'), failed, one], {}, 'run: changed'],
  ['going forward again', '2', [rolledBack, two, one], {}, 'run: changed'],
  ['going forward to a run that goes on', '2', [rolledBack, running, one], {}, 'show'],
  ['a new rerun annotation', '1', [one], { content: content("1'", { rerun: 'x' }) }, 'run: rerun'],
  ['a removed rerun annotation', "1'", [{ ...one, rerun: 'x' }], {}, 'show'],
  ['jobgate rerun', '1', [one], { shown: one, request: { do: 'rerun' } }, 'run: rerun'],
  ['jobgate skip', '2', [running], { shown: running, request: { do: 'skip' } }, 'pass'],
  ['an upgrade under Always', '1', [one], { shown: one, ...UPGRADE, policy: ALWAYS }, 'run: new revision'],
  ['an upgrade to old content under Always', '1', [two, one], { ...UPGRADE, policy: ALWAYS }, 'run: new revision'],
  ['a rollback under Always', '1', [two, one], { ...ROLLBACK, policy: ALWAYS }, 'pass: rollback'],
  ['an upgrade during a run under Always', '2', [running, one], { ...UPGRADE, policy: ALWAYS }, 'show'],
])('%s', ([, name, history, { policy, ...more }, expected]) => {
  const question = {
    content: content(name),
    history,
    policy: { ...DEFAULT_POLICY, ...policy },
    isStuck: () => false,
    ...more,
  };
  const answer = whyRun(question);
  expect([answer.do, answer.reason].filter(Boolean).join(': ')).toBe(expected);
});

describe('an unfinished run', () => {
  const NOW = Date.parse(CREATED) + 3000;
  const pod = (state, more = {}) => ({
    metadata: { creationTimestamp: CREATED },
    spec: { ...job().spec.template.spec, ...more },
    status: { phase: state?.running ? 'Running' : 'Pending', containerStatuses: state && [{ name: 'migrate', state }] },
  });
  const creating = pod({ waiting: { reason: 'ContainerCreating' } }, { nodeName: 'a' });
  const ended = (phase, exitCode) => ({
    ...pod(),
    status: { phase, containerStatuses: [{ name: 'migrate', state: { terminated: { exitCode } } }] },
  });

  // A run gives way only if it has certainly not started, so one that is merely new is never stuck.
  test.for([
    ['has no pod yet', [], 0, 'Starting', false],
    ['has had no pod for long', [], 10_000, 'Starting', true],
    ['has a pod with no node yet', [pod()], 0, 'Starting', false],
    ['has had no node for long', [pod()], 10_000, 'Starting', true],
    ['is pulling its image', [creating], 30_000, 'Starting', false],
    ['cannot mount a volume', [creating], 60_000, 'Starting', true],
    ['cannot pull its image', [pod({ waiting: { reason: 'ImagePullBackOff' } })], 0, 'Starting', true],
    ['is at work', [pod({ running: {} })], 600_000, 'Running', false],
    ['is at work on its second try', [ended('Failed', 1), pod({ running: {} })], 0, 'Running', false],
    ['is backing off', [ended('Failed', 1)], 0, 'Starting', true, 1],
    ['has succeeded on its second try', [ended('Failed', 1), ended('Succeeded', 0)], 600_000, 'Terminating', false, 1],
    ['awaits the verdict on a failure', [ended('Failed', 1)], 0, 'Terminating', false],
    ['awaits the verdict on its pod', [ended('Succeeded', 0)], 600_000, 'Terminating', false],
  ])('that %s', ([, pods, laterMs, phase, isStuck, failed]) => {
    const run = { ...job(), status: { startTime: CREATED, failed } };
    expect(progressOf(run, pods, [], NOW + laterMs)).toMatchObject({ phase, isStuck });
  });
});
