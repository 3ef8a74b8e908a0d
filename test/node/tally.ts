// What a database's history says of the shop.

/** Postgres's codes for an undefined column and an undefined table. */
const WRONG_SCHEMA = ['42703', '42P01'];

export function tally(history) {
  const ofApi = history.filter(({ client }) => client.startsWith('api-'));
  const migrations = migrationsIn(history);
  return {
    queries: ofApi.filter(({ event }) => event === 'statement').length,
    wrongQueries: ofApi.filter(({ event, code }) => event === 'error' && WRONG_SCHEMA.includes(code)).length,
    migrations: migrations.length,
    overlaps: migrations.filter(({ began }, index) => migrations.slice(0, index).some(({ ended }) => ended > began))
      .length,
  };
}

export function isMigrating(history, version: number) {
  return migrationsIn(history).some(({ client, ended }) => client === `migration ${version}` && ended === Infinity);
}

/** A migration is one session. Its times are positions in the history. */
function migrationsIn(history) {
  const sessions = new Map();
  for (const [index, { client, session, event }] of history.entries()) {
    if (!client.startsWith('migration ')) continue;
    if (!sessions.has(session)) sessions.set(session, { client, began: index, ended: Infinity });
    if (event === 'disconnection') sessions.get(session).ended = index;
  }
  return [...sessions.values()];
}
