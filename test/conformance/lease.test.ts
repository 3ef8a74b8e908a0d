import { describe, expect, test } from 'vitest';
import { SYSTEM_CLOCK } from '../../src/basics/clock.ts';
import { Cluster } from '../../src/cluster/client.ts';
import { fromFiles } from '../../src/cluster/credentials.ts';
import { NAMESPACES } from '../../src/cluster/kinds.ts';
import { campaign, LEASE_NAME, LEASE_TIMING } from '../../src/cluster/lease.ts';
import { ManualClock } from '../support/clock.ts';
import { useSharedBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useSharedBed();
/** Nothing expires within a test, so a change of leader has another cause. */
const LASTING = { ...LEASE_TIMING, durationMs: 600_000, renewDeadlineMs: 500_000, retryMs: 50, attemptMs: 30_000 };

/** A namespace in which replicas compete, and the starts and ends of their terms in order. */
async function election({ onTestFinished }) {
  const { name: namespace } = await bed.space();
  const path = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${LEASE_NAME}`;
  const [terms, clusters] = [[], {}];
  const read = async () => (await bed.find(path))?.spec;
  const join = (identity, timing = {}, windDown = async () => {}) => {
    const [stopping, link] = [new AbortController(), new AbortController()];
    const warnings = [];
    const log = { info() {}, warn: (...parts) => warnings.push(parts.at(-1)) };
    const lead = async (signal, mandated) => {
      clusters[identity] = mandated;
      terms.push(`${identity} starts`);
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      await windDown();
      terms.push(`${identity} ends`);
    };
    const cluster = Cluster.connect(fromFiles([bed.sandbox.kubeconfig])).with({ signal: link.signal });
    const done = campaign(cluster, { namespace, identity, lead }, log, stopping.signal, { ...LASTING, ...timing });
    const stop = () => {
      stopping.abort();
      return done;
    };
    onTestFinished(stop);
    return { warnings, stop, disconnect: () => link.abort() };
  };
  const renewals = async (count) => {
    const seen = new Set();
    await until(async () => seen.add((await read())?.renewTime).size > count);
  };
  return { terms, clusters, join, read, renewals };
}

describe.concurrent('the Lease', () => {
  test('is made by the first replica, which renews it within one term', async (context) => {
    const { terms, join, read, renewals } = await election(context);
    const { warnings } = join('a');
    await renewals(3);
    expect(await read()).toMatchObject({ holderIdentity: 'a', leaseDurationSeconds: 600 });
    expect([terms, warnings]).toEqual([['a starts'], []]);
  });

  test('goes to one of five that start together, and the others lose quietly', async (context) => {
    const { terms, join, read, renewals } = await election(context);
    const replicas = [...'abcde'].map((identity) => join(identity));
    await renewals(5);
    expect(terms).toEqual([`${(await read()).holderIdentity} starts`]);
    expect(replicas.flatMap(({ warnings }) => warnings)).toEqual([]);
  });

  test('is handed back only after the work has ended, and taken without waiting for it to expire', async (context) => {
    const { terms, join, read } = await election(context);
    const holders = [];
    const first = join('a', {}, async () => holders.push((await read()).holderIdentity));
    await until(() => terms.length === 1);
    join('b');
    await first.stop();
    await until(() => terms.length === 3);
    expect([terms, holders]).toEqual([['a starts', 'a ends', 'b starts'], ['a']]);
  });

  test('is left alone by a replica that stops without it', async (context) => {
    const { terms, join, read } = await election(context);
    const first = join('a');
    await until(() => terms.length === 1);
    first.disconnect();
    await join('b').stop();
    expect([terms, (await read()).holderIdentity]).toEqual([['a starts'], 'a']);
  });

  test('is given up by a leader that cannot renew it, and taken over once it expires', async (context) => {
    const { terms, join, read } = await election(context);
    const clock = new ManualClock();
    const timing = { ...LEASE_TIMING, attemptMs: LASTING.attemptMs, clock };
    const first = join('a', timing);
    await until(() => terms.length === 1);
    first.disconnect();
    join('b', timing);
    const times = {};
    while (!terms.includes('b starts')) {
      await until(() => clock.pending >= (terms.length > 1 ? 2 : 3));
      for (const term of terms) times[term] ??= clock.elapsed();
      await clock.pass(1000);
    }
    expect(terms).toEqual(['a starts', 'a ends', 'b starts']);
    expect(times['a ends']).toBeLessThan(LEASE_TIMING.durationMs);
    expect(clock.elapsed()).toBeGreaterThan(LEASE_TIMING.durationMs);
    expect(first.warnings).toEqual(['cannot reach the Lease', 'no longer leading']);
    expect((await read()).holderIdentity).toBe('b');
  });

  test('is given up at once by a leader that finds another holder', async (context) => {
    const { terms, join } = await election(context);
    join('a');
    await until(() => terms.length === 1);
    join('b', { durationMs: 1, retryMs: 5 });
    await until(() => terms.includes('a ends'));
    expect(terms).toContain('b starts');
  });

  test('is taken straight back by a replica that crashed', async (context) => {
    const { terms, join } = await election(context);
    const crashed = join('a');
    await until(() => terms.length === 1);
    crashed.disconnect();
    await crashed.stop();
    expect(crashed.warnings).toContain('could not release the Lease');
    join('a');
    await until(() => terms.length === 3);
    expect(terms).toEqual(['a starts', 'a ends', 'a starts']);
  });

  test('outlasts, by default, the longest that a cut-off leader goes on', () => {
    const { durationMs, renewDeadlineMs, attemptMs } = LEASE_TIMING;
    expect(renewDeadlineMs + attemptMs).toBeLessThan(durationMs);
  });

  test('lets a leader that was paused past it make no call, even before that leader has noticed', async (context) => {
    const { terms, clusters, join } = await election(context);
    let pausedMs = 0;
    join('a', { retryMs: 400_000, clock: { ...SYSTEM_CLOCK, elapsed: () => performance.now() + pausedMs } });
    await until(() => terms.length === 1);
    await clusters.a.get(NAMESPACES, { name: 'default' });
    pausedMs = LASTING.durationMs;
    await expect(clusters.a.get(NAMESPACES, { name: 'default' })).rejects.toThrow('no longer leads');
    expect(terms).toEqual(['a starts']);
  });
});
