// The steps that `check --live` ends with: what to type, and what to put in a release's values.
import { shellWord } from '../basics/text.ts';
import { isJsonObject } from '../basics/wire.ts';
import type { Cluster } from '../cluster/client.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { ifKnown, look } from '../cluster/lookup.ts';
import { type KubeObject, labelOf, nameOf, refOf } from '../cluster/metadata.ts';
import type { GateForecast } from '../gate/forecast.ts';
import { type Payload, readPayload } from '../helm/payload.ts';
import { owningRelease } from '../helm/records.ts';
import { jobsIn } from '../helm/revision.ts';
import { ENABLED_LABEL, WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { HOOK_ANNOTATION } from '../migrations/model/job.ts';
import { recognize, type Words } from '../migrations/recognise/recognition.ts';
import type { LiveNamespace } from './check-live.ts';

/** The names under which charts take labels for their pods. */
const POD_LABELS = /pod(extra)?(metadata\.)?labels$/i;
const OF_A_JOB = /job|migrat/i;
const MAX_VALUES_DEPTH = 4;

export async function stepsFor(
  cluster: Cluster,
  { home, manifests, records }: LiveNamespace,
  { unlabelled }: GateForecast,
  words: Words,
): Promise<string[]> {
  const steps =
    labelOf(home, ENABLED_LABEL) === 'enabled'
      ? []
      : [`kubectl label namespace ${shellWord(nameOf(home))} ${ENABLED_LABEL}=enabled`];
  const paths = new Map<string, string[]>();
  for (const { release, secret } of records) {
    const stored = ifKnown(await look(cluster.get(SECRETS, refOf(secret))));
    const payload = stored && ifKnown(await look(readPayload(stored)));
    if (!payload) continue;
    paths.set(release.name, podLabelPaths(payload));
    steps.push(...unhooking(release.name, payload, words));
  }
  for (const { kind, name, waitFor } of unlabelled) {
    const workload = manifests.find(
      ({ object }) => object.kind === kind && isJsonObject(object.metadata) && object.metadata.name === name,
    );
    const release = workload && owningRelease(workload.object as KubeObject & typeof workload.object)?.name;
    const offered = paths.get(release ?? '') ?? [];
    const isItsOwn = (path: string): boolean => {
      const section = path.toLowerCase().split('.').slice(0, -1)[0];
      return section !== undefined && (name.includes(section) || section === kind.toLowerCase());
    };
    const path = offered.find(isItsOwn) ?? offered[0];
    const value = `${path}.${WAIT_FOR_LABEL.replace('.', '\\.')}=${waitFor}`;
    steps.push(
      path
        ? `for ${kind}/${name}, upgrade the release ${release} with --set ${shellWord(value)}`
        : `in the pod template of ${kind}/${name}, add the label ${WAIT_FOR_LABEL}: ${waitFor}`,
    );
  }
  return steps;
}

/** A hook's Job is often deleted when it succeeds, so only Helm's record shows it. */
function unhooking(release: string, { hookManifests, chartValues }: Payload, words: Words): string[] {
  const [path] = pathsIn(chartValues, (each, value) => OF_A_JOB.test(each) && has(value, HOOK_ANNOTATION));
  const how = path ? `, perhaps with --set ${shellWord(`${path}=null`)}` : '';
  return jobsIn(hookManifests)
    .filter((job) => recognize(job, words).is === 'migration')
    .map(
      (job) =>
        `jobgate leaves the Helm hook ${nameOf(job)} alone; make it a plain Job in the release ${release}${how}, and label the application's pods ${WAIT_FOR_LABEL}: ${nameOf(job)}`,
    );
}

/** It is the application that is to wait. A value that is set already did not reach the workloads that are left. */
function podLabelPaths({ chartValues, userValues }: Payload): string[] {
  const tried = pathsIn(userValues, (_, value) => has(value, WAIT_FOR_LABEL));
  return pathsIn(
    chartValues,
    (path) => POD_LABELS.test(path) && !OF_A_JOB.test(path) && !/test/i.test(path) && !tried.includes(path),
  );
}

function has(value: unknown, key: string): boolean {
  return isJsonObject(value) && Object.hasOwn(value, key);
}

/** Shortest first. */
function pathsIn(
  values: unknown,
  matches: (path: string, value: unknown) => boolean,
  parents: string[] = [],
): string[] {
  if (!isJsonObject(values) || parents.length >= MAX_VALUES_DEPTH) return [];
  const paths = Object.entries(values).flatMap(([key, value]) => {
    const path = [...parents, key];
    return matches(path.join('.'), value) ? [path.join('.')] : pathsIn(value, matches, path);
  });
  return paths.sort((a, b) => a.split('.').length - b.split('.').length);
}
