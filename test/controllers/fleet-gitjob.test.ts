import { describe, expect, test } from 'vitest';
import { fromEnvironment, UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { ok } from '../support/exec.ts';
import { HELM_SECRET, startGitJob } from '../support/gitjob.ts';
import { jobQuota } from '../support/objects.ts';
import { mend } from '../support/remedy.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const TRIGGERS = [
  { trigger: 'a new commit', pull: (repo) => repo.push(2), job: '2/1/0', handled: { commit: '2'.repeat(40) } },
  {
    trigger: 'a force sync',
    pull: (repo) => repo.edit({ forceSyncGeneration: 1 }),
    job: '1/2/1',
    handled: { updateGeneration: 1 },
  },
  {
    trigger: 'a spec change',
    pull: (repo) => repo.edit({ paths: ['shop'] }),
    job: '1/2/0',
    handled: { observedGeneration: 2 },
  },
];

const CAUSES = [
  {
    cause: 'a missing Helm secret',
    add: ({ space }) => ok(space.kubectl('delete', 'secret', 'helm-auth')),
    remove: ({ space }) => ok(space.apply([HELM_SECRET])),
    error: 'helm-auth',
  },
  {
    cause: 'a quota',
    add: ({ space }) => space.limitJobs(jobQuota(0)),
    remove: ({ space }) => ok(space.kubectl('delete', 'resourcequota', 'jobs')),
    error: 'exceeded quota',
  },
  {
    cause: 'another webhook',
    add: (repo) => repo.policy('refuse'),
    remove: (repo) => repo.policy(undefined),
    error: 'no Jobs today',
  },
];

const PAIRS = TRIGGERS.flatMap((trigger) => CAUSES.map((cause) => ({ ...trigger, ...cause })));

describe.for(['AFFECTED', 'FIXED'])('the %s Fleet', (version) => {
  const given = fromEnvironment(`FLEET_${version}_CONTROLLER`, `FLEET_${version}_CRDS`);
  let gitRepo;
  const bed =
    given &&
    useBed(async (bed) => {
      gitRepo = await startGitJob(bed, ...given);
    });

  if (version === 'AFFECTED') {
    test.concurrent.for(PAIRS)('without jobgate, loses $trigger to $cause', async ({ pull, handled, add, remove }) => {
      const repo = await gitRepo(UNGUARDED);
      await add(repo);
      await pull(repo);
      await eventually(repo.status).toMatchObject(handled);
      await remove(repo);
      await until(async () => (await repo.accepted()).status === 'True');
      expect(repo.deployments()).toEqual(['1/1/0']);
    });
  }

  test.concurrent.for(PAIRS)(
    'with jobgate, shows $cause and deploys $trigger once that is gone',
    async ({ pull, job, handled, add, remove, error }) => {
      const repo = await gitRepo();
      await add(repo);
      await pull(repo);
      await eventually(repo.accepted).toMatchObject({ status: 'False', message: expect.stringContaining(error) });
      if (version === 'AFFECTED') {
        await until(async () =>
          (await repo.space.events('JobNotCreated')).some(({ message }) => message.includes(error)),
        );
      }
      expect(await repo.status()).not.toMatchObject(handled);
      await remove(repo);
      await repo.deployed(job);
      expect([...new Set(repo.deployments())]).toEqual(['1/1/0', job]);
    },
  );

  async function healthyHistory(namespace) {
    const repo = await gitRepo(namespace);
    const steps = [
      [() => repo.push(2), '2/1/0'],
      [() => repo.edit({ forceSyncGeneration: 1 }), '2/2/1'],
      [() => repo.edit({ paused: true }), '2/3/1'],
      [() => repo.edit({ paused: false }), '2/4/1'],
      [() => repo.push(1), '1/4/1'],
      [failThenForce, '3/5/2'],
      [() => repo.edit({ disablePolling: true }), '3/6/2'],
      [() => repo.edit({ forceSyncGeneration: 3 }), '3/7/3'],
    ];
    async function failThenForce() {
      repo.policy('fail');
      repo.push(3);
      await until(async () => (await repo.status()).gitJobStatus === 'Failed');
      repo.policy(undefined);
      await repo.edit({ forceSyncGeneration: 2 });
    }
    for (const [step, job] of steps) {
      await step();
      await repo.deployed(job);
    }
    // Not updateGeneration: with or without jobgate, Fleet sometimes writes an earlier one back from its cache.
    const { commit, observedGeneration } = await repo.status();
    await bed.api('DELETE', repo.path);
    await until(async () => !(await bed.find(repo.path)));
    return { commit, observedGeneration, deployments: [...new Set(repo.deployments())] };
  }

  test('a healthy history is never held up, and ends as it does without jobgate', async () => {
    const [guarded, unguarded] = await Promise.all([healthyHistory({}), healthyHistory(UNGUARDED)]);
    expect(guarded).toEqual(unguarded);
  });

  test('audit finds that polling has stopped, until the controller is restarted', async () => {
    const repo = await gitRepo();
    const stalled = async () =>
      (await bed.findings(`--namespace=${repo.space.name}`)).filter(({ problem }) =>
        problem.includes('has not polled'),
      );
    expect(await stalled()).toEqual([]);
    await repo.whileStopped(async () => {
      await ok(repo.space.writeStatus({ lastPollingTriggered: new Date(Date.now() - 2 * 86_400_000).toISOString() }));
      await mend(bed, (await stalled())[0]);
    });
    await eventually(stalled).toEqual([]);
  });

  test('with polling off from the start, a force sync fetches and deploys a new commit', async () => {
    const repo = await gitRepo({}, { disablePolling: true });
    repo.push(2);
    await repo.edit({ forceSyncGeneration: 1 });
    await repo.deployed('2/2/1');
    expect((await repo.status()).commit).toBe('2'.repeat(40));
  });
});
