// Usage: npm run bench [-- PART...]. Needs Linux, two cores and wrk.
import { cpus } from 'node:os';
import { run } from '../src/sandbox/run.ts';
import { CONTROL_PLANE_TOOLS, findTools, versionOfEtcd } from '../src/sandbox/tools.ts';
import { check } from './check.ts';
import { flood } from './flood.ts';
import { gate } from './gate.ts';
import { helm } from './helm.ts';
import { history } from './history.ts';
import { hook } from './hook.ts';
import { gitrepo, latency } from './latency.ts';
import { namespaces } from './namespaces.ts';
import { startup } from './startup.ts';
import { throughput } from './throughput.ts';

const PARTS = { latency, gitrepo, helm, gate, hook, flood, startup, namespaces, history, check, throughput };
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);

try {
  const unknown = chosen.find((name) => !Object.hasOwn(PARTS, name));
  if (unknown) throw new Error(`there is no part "${unknown}"; choose from ${Object.keys(PARTS).join(', ')}`);
  if (chosen.includes('throughput')) {
    await run('which', ['wrk', 'taskset']).catch(() =>
      Promise.reject(new Error('throughput needs wrk and taskset on PATH')),
    );
  }
  const tools = await findTools(
    [...CONTROL_PLANE_TOOLS, 'helm3', 'helm4', ...(chosen.includes('throughput') ? ['opa'] : [])],
    console.error,
  );
  console.log(
    `${cpus().length} cores of ${cpus()[0].model}, Node ${process.versions.node}, etcd ${await versionOfEtcd(tools.etcd)}`,
  );
  for (const name of chosen) {
    console.log(`\n${name}`);
    await PARTS[name](tools);
  }
  process.exit(0);
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exit(1);
}
