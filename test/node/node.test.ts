import { Console } from 'node:console';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { Bed } from '../support/bed.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { HOME } from '../support/installation.ts';
import { stateOf } from '../support/space.ts';
import { needTools, tools } from '../support/suite.ts';
import { describeCluster, startCluster } from './cluster.ts';
import { playMonth } from './month.ts';
import { Postgres } from './postgres.ts';
import { PAUSE_IMAGE } from './real-node.ts';
import { BROKEN_VERSION } from './shop.ts';
import { Team } from './team.ts';

const [bed, postgres] = [new Bed(), new Postgres()];
// The reporter hides what a passing test logs, and these figures are worth seeing.
const report = new Console(process.stdout);

if (needTools()) {
  beforeAll(async () => {
    try {
      report.log(await startCluster(bed, postgres, tools));
    } catch (error) {
      if (bed.sandbox) console.error(await describeCluster(bed));
      throw error;
    }
  });
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail') console.error(await describeCluster(bed));
  });
  afterAll(() => bed.stop());
}

test("jobgate runs as its own account, which may read a namespace's Secrets only once that is enabled", async () => {
  const { items } = await bed.api('GET', `/api/v1/namespaces/${HOME}/pods`);
  expect(items).toMatchObject([
    { spec: { serviceAccountName: 'jobgate' }, status: { containerStatuses: [{ ready: true, restartCount: 0 }] } },
  ]);
  const as = `--as=system:serviceaccount:${HOME}:jobgate`;
  const space = await bed.space({ enabled: false });
  const mayRead = async () => (await space.kubectl('auth', 'can-i', 'get', 'secrets', as)).stdout.trim();
  expect(await mayRead()).toBe('no');
  await ok(bed.kubectl('label', 'namespace', space.name, 'jobgate.io/migrations=enabled'));
  await eventually(mayRead).toEqual('yes');
});

describe.concurrent('a run', () => {
  async function installed(name: string, version: number, sidecars = []) {
    const team = await Team.form(bed, postgres, name);
    await team.deploy({ version, feature: 'notes', databaseUrl: await team.createDatabase('first') }, sidecars);
    return team;
  }
  const complaint = 'type "txet" does not exist';
  const logOf = async ({ space }: Team) => (await ok(space.kubectl('logs', 'job/db-migrate'))).stdout;

  test('has its output shown by kubectl logs job/NAME, after an upgrade too', async () => {
    const team = await installed('logs', 1);
    await team.settle();
    expect(await logOf(team)).toBe('Migrating to version 1\nMigrated to version 1\n');
    await team.deploy({ version: 2 });
    await team.settle();
    expect(await logOf(team)).toMatch(/^Migrating to version 2\n.*Migrated to version 2\n$/s);
    await ok(team.uninstall());
  });

  test('that failed keeps its log, even after the fix', async () => {
    const team = await installed('failure', BROKEN_VERSION);
    await fails(team.verdict());
    expect(await logOf(team)).toContain(complaint);
    await team.deploy({ version: 6 });
    await team.settle();
    expect(await logOf(team)).not.toContain(complaint);
    expect((await ok(bed.jobgate('logs', 'failure/db-migrate', '--failed'))).stdout).toContain(complaint);
    await ok(team.uninstall());
  });

  test('that fails while a pod waits has the end of its log printed by jobgate wait', async () => {
    const team = await installed('pipeline', BROKEN_VERSION);
    expect(await fails(team.verdict())).toContain(complaint);
    await ok(team.uninstall());
  });

  test('completes when its migration exits 0 beside an istio-proxy that never ends', async () => {
    const team = await installed('mesh', 1, [{ name: 'istio-proxy', image: PAUSE_IMAGE, imagePullPolicy: 'Never' }]);
    await team.settle();
    await eventually(async () => stateOf(await team.space.declared())).toEqual('Complete');
    expect(team.tally()).toMatchObject({ migrations: 1, wrongQueries: 0 });
    await ok(team.uninstall());
  });
});

describe.concurrent("a team's month", () => {
  async function play(name: string, hasJobgate: boolean) {
    const { events, total } = await playMonth(await Team.form(bed, postgres, name, { hasJobgate }));
    report.log(`A month ${name.replace('-', ' ')}`);
    report.table({ ...events, total });
    const eventsWith = (count: string) => Object.keys(events).filter((event) => events[event][count] > 0);
    return { events, eventsWith };
  }

  test('with jobgate has no query on a wrong schema, no overlap, and only the runs that are due', async () => {
    const { events, eventsWith } = await play('with-jobgate', true);
    expect(eventsWith('queries')).toEqual(Object.keys(events));
    expect(eventsWith('wrongQueries')).toEqual([]);
    expect(eventsWith('overlaps')).toEqual([]);
    expect(events).toMatchObject({
      install: { migrations: 1 },
      'unchanged upgrade': { migrations: 0 },
      'new image': { migrations: 1 },
      'new script': { migrations: 1 },
      'two quick upgrades': { migrations: 2 },
      'a failure and its fix': { migrations: 2 },
      'a rollback': { migrations: 0 },
      'a deleted Job': { migrations: 2 },
      // What ran before the Job was deleted may have run on another database, so it no longer counts.
      'a rollback past the deletion': { migrations: 1 },
      'a new database': { migrations: 1 },
      'an eviction': { migrations: 1 },
      'a restart of jobgate': { migrations: 1 },
    });
  });

  test('without jobgate has wrong queries whenever the schema changes, and an overlap', async () => {
    const { events, eventsWith } = await play('without-jobgate', false);
    const harmless = ['unchanged upgrade', 'a rollback', 'a rollback past the deletion'];
    expect(eventsWith('wrongQueries')).toEqual(Object.keys(events).filter((event) => !harmless.includes(event)));
    expect(eventsWith('overlaps')).toContain('two quick upgrades');
  });
});
