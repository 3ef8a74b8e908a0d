import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { fleetJobName } from '../../src/fleet/names.ts';
import { EXAMPLES } from '../../src/sandbox/paths.ts';
import { BEFORE, GITJOB, GITREPO_CASES, NEW, REPO } from '../fixtures/gitrepo-cases.ts';
import { EVERYTHING } from '../support/agent.ts';
import { fails, ok } from '../support/exec.ts';
import { HOME, Installation } from '../support/installation.ts';
import { fleet, grant, job } from '../support/objects.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const RESTORER = 'system:serviceaccount:velero:server';
const HOLD = ['example.com/hold'];

let installation: Installation;
const bed = useBed(async (bed) => {
  const users = new Set([GITJOB, ...GITREPO_CASES.flatMap(({ user }) => user ?? [])]);
  await ok(bed.apply([...users].flatMap((user) => grant(user, EVERYTHING, 'ClusterRole'))));
  // Fleet's types arrive only after jobgate has started.
  installation = await new Installation(bed).install();
});

async function gitRepo({ before = {}, repo = REPO, namespace = {} } = {}) {
  const space = await bed.space(namespace);
  const path = space.path('fleet.cattle.io/v1alpha1', 'gitrepos/app');
  const { metadata } = await bed.api('POST', path.replace('/app', ''), fleet('GitRepo', 'app', { spec: { repo } }));
  await bed.api('PATCH', path, { spec: { forceSyncGeneration: 5 } });
  await bed.api('PATCH', `${path}/status`, { status: { ...BEFORE, ...before } }, { 'impersonate-user': RESTORER });
  const write = (status, user = GITJOB, ...flags) => space.writeStatus(status, `--as=${user}`, ...flags);
  return { space, path, uid: metadata.uid, write, status: async () => (await bed.api('GET', path)).status };
}

test('the guard stays off for a Fleet that is too old, and turns on once Fleet is upgraded', async () => {
  const older = join(bed.sandbox.folder, 'older.yaml');
  writeFileSync(older, readFileSync(join(EXAMPLES, 'fleet-crds.yaml'), 'utf8').replace('webhookCommit', 'other'));
  await bed.sandbox.defineTypes(older);
  const { write } = await gitRepo();
  expect((await ok(write({ commit: NEW }))).stderr).toBe('');

  await bed.sandbox.defineTypes();
  expect(await fails(write({ commit: 'c'.repeat(40) }))).toContain('does not exist');
});

test('without jobgate, a commit with no Job is marked as handled', async () => {
  const path = `/apis/fleet.cattle.io/v1alpha1/namespaces/${HOME}/gitrepos`;
  await bed.api('POST', path, fleet('GitRepo', 'app', { spec: { repo: REPO } }));
  expect((await bed.api('PATCH', `${path}/app/status`, { status: { commit: NEW } })).status.commit).toBe(NEW);
});

test('a status write that moves none of the three fields never reaches jobgate', async () => {
  const { write } = await gitRepo();
  const before = await installation.metric('jobgate_reviews_total');
  await ok(write({ readyClusters: 3 }));
  expect(await installation.metric('jobgate_reviews_total')).toBe(before);
});

test.concurrent.for(GITREPO_CASES)(
  'row $name',
  async ({ write: status, user, allowed, isDeleting, job: left, ...state }) => {
    const { space, path, uid, write } = await gitRepo(state);
    const held = isDeleting ? [path] : [];
    if (left) {
      const name = fleetJobName('app', left.repo ?? REPO, left.commit);
      const manifest = job({ name, labels: left.labels, annotations: { commit: left.commit } });
      const ownerReferences = left.isOwned
        ? [{ apiVersion: 'fleet.cattle.io/v1alpha1', kind: 'GitRepo', name: 'app', uid }]
        : [];
      await bed.api('POST', space.path('batch/v1', 'jobs'), {
        ...manifest,
        metadata: { ...manifest.metadata, ownerReferences },
      });
      if (left.isDeleting) held.push(space.path('batch/v1', `jobs/${name}`));
    }
    for (const each of held) {
      await bed.api('PATCH', each, { metadata: { finalizers: HOLD } });
      await bed.api('DELETE', each, { propagationPolicy: 'Background' });
    }
    const { code, stderr } = await write(status, user);
    for (const each of held) await bed.api('PATCH', each, { metadata: { finalizers: [] } });
    expect(stderr).toMatch(allowed ? /^$/ : /Forbidden.*gitrepos.jobgate.io/);
    expect(code === 0).toBe(allowed);
  },
);

describe.concurrent('a refusal', () => {
  const error = { type: 'Accepted', status: 'False', message: 'secret "helm-auth" not found' };
  const ready = { type: 'Ready', status: 'True' };

  test("names its cause, stores Fleet's condition alone, and counts up one Event", async () => {
    const { space, write, status } = await gitRepo({ before: { conditions: [ready] } });
    const count = async () => (await space.events('JobNotCreated'))[0]?.count ?? 0;
    for (const _ of [1, 2, 3]) {
      const before = await count();
      const refusal = await fails(write({ commit: NEW, updateGeneration: 5, conditions: [error] }));
      for (const part of [
        `${space.name}/app`,
        BEFORE.commit,
        NEW,
        'updateGeneration 4 to 5',
        fleetJobName('app', REPO, NEW),
        error.message,
        'and it retries by itself',
        '--exempt-users',
      ]) {
        expect(refusal).toContain(part);
      }
      // Not always by one: the API server reviews a write again if the stored condition overtakes it.
      await until(async () => (await count()) > before);
    }
    expect(await space.events('JobNotCreated')).toMatchObject([
      { type: 'Warning', message: expect.stringContaining(error.message) },
    ]);
    expect(await status()).toEqual({ ...BEFORE, conditions: [ready, error] });
  });

  test('of a dry run writes nothing', async () => {
    const { space, write, status } = await gitRepo();
    await fails(write({ commit: NEW, conditions: [error] }, GITJOB, '--dry-run=server'));
    // A later, real refusal shows that the background has had its turn.
    await fails(write({ updateGeneration: 5 }));
    await until(async () => (await space.events('JobNotCreated'))[0]);
    expect(await space.events('JobNotCreated')).toHaveLength(1);
    expect(await status()).toEqual(BEFORE);
  });
});

test('row 5: a lookup that is forbidden admits the write with a warning', async () => {
  const { write } = await gitRepo();
  await bed.api('DELETE', '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/jobgate');
  const { stderr } = await until(() => ok(write({ commit: NEW })));
  expect(stderr).toMatch(/Warning: jobgate: could not check .* forbidden/);
  expect(await installation.metric('jobgate_failed_open_total', { rule: 'gitrepos' })).toBe(1);
});
