// Alone: npx tsx bench/check.ts, after a build. It needs no control plane.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import yaml from 'js-yaml';
import { jobgate, ok } from '../test/support/exec.ts';
import { deployment, job, object } from '../test/support/objects.ts';
import { figure, judge, median, print } from './report.ts';

/** A migration, the ConfigMap that it reads, a Deployment that waits for it, and a Service. */
function application(name: string, namespace: string | undefined, image: string) {
  const container = { envFrom: [{ configMapRef: { name } }] };
  return [
    job({ name: `${name}-migrate`, image, container }),
    object('v1', 'ConfigMap', name, { data: { IMAGE: image } }),
    deployment(name, { args: ['wait-for', `job/${name}-migrate`] }),
    object('v1', 'Service', name, { spec: { ports: [{ port: 80 }] } }),
  ].map((each) => ({ ...each, metadata: { ...each.metadata, namespace } }));
}

const SHAPES = {
  'different names': (index, image) => application(`app${index}`, 'shop', image),
  'different namespaces': (index, image) => application('app', `team${index}`, image),
  'one name, repeated': (_, image) => application('app', undefined, image),
};

/** The whole program, with --against and an input of the same size on either side. */
export async function check() {
  const folder = mkdtempSync(join(tmpdir(), 'jobgate-bench-'));
  const secondsFor = async (shape, count: number) => {
    const [before, after] = ['shop:1', 'shop:2'].map((image, index) => {
      const objects = Array.from({ length: count / 4 }, (_, each) => shape(each, image)).flat();
      writeFileSync(join(folder, `${index}.yaml`), objects.map((each) => `---\n${yaml.dump(each)}`).join(''));
      return join(folder, `${index}.yaml`);
    });
    const times = [];
    for (let time = 0; time < 3; time++) {
      const started = performance.now();
      const { stdout } = await ok(jobgate(['check', after, `--against=${before}`]));
      times.push((performance.now() - started) / 1000);
      if (!stdout.includes(`${count / 4} will run`)) throw new Error(`check said: ${stdout.slice(-200)}`);
    }
    return median(times);
  };
  try {
    print('4 objects', `${figure(await secondsFor(SHAPES['different names'], 4))} s`);
    for (const [name, shape] of Object.entries(SHAPES)) {
      const [quarter, whole] = [await secondsFor(shape, 2500), await secondsFor(shape, 10_000)];
      print(`2,500 and 10,000 objects, ${name}`, `${figure(quarter)} s and ${figure(whole)} s`);
      judge('  Time for four times the input', whole / quarter, 'x', { max: 4 });
    }
  } finally {
    rmSync(folder, { recursive: true });
  }
}

if (import.meta.filename === process.argv[1]) await check();
