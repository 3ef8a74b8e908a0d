import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:tls';
import yaml from 'js-yaml';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { CHART } from '../../scripts/generated.ts';
import { Jobgate } from '../../src/sandbox/jobgate.ts';
import { MAX_BODY_BYTES, MAX_CONNECTIONS, MAX_VALUES, SMALL_BODY_BYTES } from '../../src/server/limits.ts';
import { useFolders } from '../support/folders.ts';
import { caOf, post, tokenOf } from '../support/https.ts';
import { residentMiB } from '../support/memory.ts';
import { metric } from '../support/metrics.ts';
import { job, review } from '../support/objects.ts';
import { expectToSurviveMutations, REVIEWS } from '../support/reviews.ts';

const MEMORY_LIMIT_MIB = Number.parseInt(
  yaml.load(readFileSync(`${CHART}/values.yaml`, 'utf8')).resources.limits.memory,
  10,
);

const folder = useFolders();
let server: Jobgate;
beforeEach(async () => {
  server = await Jobgate.start(folder(), ['--releases=enforce']);
});
afterEach(() => server.daemon.stop());

test.for(REVIEWS)('mutated reviews of $name do no harm', async (sample) => {
  const answers = await expectToSurviveMutations(server, sample, 200);
  // Without a cluster, only a webhook that fails closed refuses.
  expect(answers.has(sample.failsClosed ? 'refused' : 'allowed')).toBe(true);
  expect(answers.has('refused')).toBe(sample.failsClosed === true);
});

test.runIf(process.platform === 'linux').for([
  ['one long string', () => job({ container: { args: ['é'.repeat(MAX_BODY_BYTES / 2 - 1000)] } })],
  [
    'the most values',
    () =>
      job({
        podLabels: Object.fromEntries(
          Array.from({ length: MAX_VALUES - 100 }, (_, n) => [`label-${n}`, `value-${n}`.slice(-9)]),
        ),
      }),
  ],
])("slow senders and a flood of bodies with %s stay within the chart's memory limit", async ([, largest]) => {
  const head = `POST /mutate/jobs HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: ${SMALL_BODY_BYTES}\r\n\r\n`;
  const ca = caOf(server);
  const slow = Array.from({ length: MAX_CONNECTIONS - 40 }, () =>
    connect({ host: '127.0.0.1', port: server.port, ca })
      .on('error', () => undefined)
      .resume(),
  );
  const cutOff = Promise.all(slow.map((socket) => new Promise((resolve) => socket.on('close', resolve))));
  await Promise.all(
    slow.map((socket) =>
      once(socket, 'secureConnect').then(() => socket.write(head + ' '.repeat(SMALL_BODY_BYTES - 1))),
    ),
  );

  const body = Buffer.from(JSON.stringify(review(largest())));
  const outcomes = [];
  const flood = async (path) => {
    for (let round = 0; round < 4; round++) {
      outcomes.push(
        await post(server, path, body, { agent: false }).then(
          ({ status }) => status,
          (error) => error.code,
        ),
      );
    }
  };
  await Promise.all(
    Array.from({ length: 16 }, (_, index) => flood(index % 2 ? '/mutate/jobs' : `/mutate/jobs/${tokenOf(server)}`)),
  );
  // A sender that is turned away may see its connection close before it reads the answer. The server's own count
  // shows that each of those was a 503.
  // On a busy machine a body can also miss the time limit for its arrival.
  const turnedAway = outcomes.filter((outcome) => outcome !== 200 && outcome !== 408);
  expect(turnedAway.filter((outcome) => ![503, 'EPIPE', 'ECONNRESET'].includes(outcome))).toEqual([]);
  expect(await metric(server, 'jobgate_http_errors_total', { code: '503' })).toBe(turnedAway.length);
  expect(turnedAway).not.toEqual([]);
  expect(outcomes).toContain(200);
  expect((await post(server, '/mutate/jobs', review(job()))).status).toBe(200);
  await cutOff;
  expect(residentMiB(server.daemon.pid, 'peak')).toBeLessThan(MEMORY_LIMIT_MIB);
});
