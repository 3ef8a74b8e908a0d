// What happens to a team in a month. Each migration is held up until its pods have had their chance to start too soon.
import { fails, ok } from '../support/exec.ts';
import { until } from '../support/until.ts';
import { deleteJobgatePod } from './cluster.ts';
import { BROKEN_VERSION, type Release } from './shop.ts';
import type { Team } from './team.ts';

/** They take longer than the five seconds for which the gate may wait on a guess. */
const MANY_QUERIES = 120;

async function begin(team: Team, changes: Partial<Release>) {
  team.barrier.close();
  await team.deploy(changes);
  await team.untilMigrating();
  await team.untilPodArrives();
}

async function finish(team: Team) {
  team.barrier.open();
  await team.settle();
}

async function upgrade(team: Team, changes: Partial<Release>, queries?: number) {
  await begin(team, changes);
  await team.serve(queries);
  await finish(team);
}

/** The earlier version must serve again without waiting for any migration. */
async function rollBack(team: Team, revision: number) {
  team.barrier.close();
  await team.rollBackTo(revision);
  await team.untilRolledOut();
  await finish(team);
}

/** `story` carries what a later event needs to know of an earlier one. */
const EVENTS: Record<string, (team: Team, story) => Promise<unknown>> = {
  async install(team) {
    await begin(team, { version: 1, feature: 'notes', databaseUrl: await team.createDatabase('first') });
    await finish(team);
  },

  async 'unchanged upgrade'(team) {
    await team.deploy();
    await team.settle();
  },

  'new image': (team) => upgrade(team, { version: 2 }),

  'new script': (team) => upgrade(team, { feature: 'coupons' }, MANY_QUERIES),

  async 'two quick upgrades'(team, story) {
    await begin(team, { version: 3 });
    await team.deploy({ version: 4 });
    await team.untilPodArrives();
    // With jobgate the second migration should not come yet, so it only gets the time to.
    await (team.hasJobgate ? team.serve(MANY_QUERIES) : team.untilMigrating());
    await finish(team);
    story.goodRevision = team.revision;
  },

  async 'a failure and its fix'(team) {
    await team.deploy({ version: BROKEN_VERSION });
    await team.untilPodArrives();
    const { code, output } = await team.verdict();
    if (code !== 1) throw new Error(`the broken migration's verdict is ${code}: ${output}`);
    await team.serve(MANY_QUERIES);
    await upgrade(team, { version: 6 });
  },

  'a rollback': (team, story) => rollBack(team, story.goodRevision),

  async 'a deleted Job'(team) {
    await begin(team, { version: 7 });
    await ok(team.space.kubectl('delete', await team.job()));
    await team.untilMigrating(7, false);
    if (team.hasJobgate) await fails(team.verdict());
    await team.serve();
    await upgrade(team, {});
  },

  'a rollback past the deletion': (team, story) => rollBack(team, story.goodRevision),

  'a new database': async (team) => upgrade(team, { databaseUrl: await team.createDatabase('second') }, MANY_QUERIES),

  async 'an eviction'(team) {
    await begin(team, { version: 8 });
    const { metadata } = await team.serve();
    await team.evict({ metadata });
    await until(async () => (await team.pods()).every((pod) => pod.metadata.uid !== metadata.uid));
    // The migration is still held up, so this ends only if the replacement does not wait for it.
    await team.serve();
    await finish(team);
  },

  async 'a restart of jobgate'(team) {
    await begin(team, { version: 9 });
    if (team.hasJobgate) await deleteJobgatePod(team.space.bed);
    await team.serve();
    await finish(team);
  },
};

/** Resolves to the tally of each event, and of the whole. */
export async function playMonth(team: Team) {
  const [story, events, began] = [{}, {}, performance.now()];
  const measure = () => ({ ...team.tally(), seconds: Math.round((performance.now() - began) / 1000) });
  for (const [name, play] of Object.entries(EVENTS)) {
    const before = measure();
    await play(team, story).catch((cause) => Promise.reject(new Error(`the month stopped at: ${name}`, { cause })));
    events[name] = Object.fromEntries(Object.entries(measure()).map(([key, count]) => [key, count - before[key]]));
  }
  return { events, total: measure() };
}
