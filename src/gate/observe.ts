// Reads what the gate's decision needs about one namespace. The worker, `resume` and `audit` share it.
import { groupBy } from '../basics/groups.ts';
import type { Cluster } from '../cluster/client.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { PODS, type Pod, SERVICES, STATEFUL_SETS } from '../cluster/kinds.ts';
import { ifKnown, look } from '../cluster/lookup.ts';
import { annotationOf, type KubeObject, labelOf, nameOf } from '../cluster/metadata.ts';
import { selectorFor, selects } from '../cluster/selectors.ts';
import { DEFAULT_POLICY } from '../migrations/decide/policy.ts';
import type { Words } from '../migrations/decide/recognition.ts';
import { HOOK_ANNOTATION } from '../migrations/model/job.ts';
import { NAME_LABEL, WAIT_FOR_LABEL } from '../migrations/model/keys.ts';
import { DEFAULT_SIDECARS } from '../migrations/model/pods.ts';
import { type Decision, decideGate } from './decide.ts';
import { callsService, isDatabase } from './needs.ts';
import { type Cohort, cohortsOf, isGated, ownerOf, REVISION_LABEL, selectsName } from './pods.ts';
import { type Found, type GateSettings, readSubjects } from './read-subjects.ts';

export interface Judged {
  cohort: Cohort;
  decision: Decision;
}

export function readLabelledPods(cluster: Cluster, namespace?: string): Promise<Pod[]> {
  return cluster.list(PODS, { namespace, labelSelector: WAIT_FOR_LABEL });
}

/** `cleared` holds the templates that were let start before. */
export async function judge(
  cluster: Cluster,
  namespace: string,
  cohorts: Cohort[],
  cleared: Set<string>,
  settings: GateSettings,
  now: number,
): Promise<Judged[]> {
  const open = cohorts.filter(({ template, alreadyRuns }) => !alreadyRuns && !cleared.has(template));
  const { jobs, found, subjects } =
    open.length > 0
      ? await readSubjects(cluster, namespace, open, settings, now)
      : { jobs: [], found: [], subjects: [] };
  const jobOf = ({ pods: [pod] }: Cohort): KubeObject | undefined =>
    jobs.find(({ metadata }) => metadata.uid === ownerOf(pod)?.uid);
  const ownName = (cohort: Cohort): string | undefined => {
    const job = jobOf(cohort);
    // A migration that was created while jobgate was down has no label, and must not wait for itself either.
    return job && (labelOf(job, NAME_LABEL) ?? subjects.find(({ name }) => name === nameOf(job))?.name);
  };
  const selectors = new Map<string, string>();
  for (const cohort of open) {
    const own = ownName(cohort);
    if (own) selectors.set(own, cohort.selector);
  }
  return Promise.all(
    cohorts.map(async (cohort) => {
      const facts = {
        now,
        subjects,
        selectors,
        isCleared: cleared.has(cohort.template),
        own: ownName(cohort),
        neededBy: [],
      };
      if (!open.includes(cohort)) return { cohort, decision: decideGate(cohort, facts) };
      const unfinished = found.filter(
        ({ subject }) => selectsName(cohort.selector, subject.name) && subject.state !== 'succeeded',
      );
      const [isWithdrawn, neededBy] = await Promise.all([
        readWithdrawal(cluster, cohort),
        readNeeds(cluster, cohort, unfinished),
      ]);
      return {
        cohort,
        decision: decideGate(cohort, { ...facts, isWithdrawn, neededBy, isEarlyHook: isEarlyHook(jobOf(cohort)) }),
      };
    }),
  );
}

export function isEarlyHook(job: KubeObject | undefined): boolean {
  return /\bpre-/.test((job && annotationOf(job, HOOK_ANNOTATION)) ?? '');
}

async function readWithdrawal(cluster: Cluster, { pods: [pod] }: Cohort): Promise<boolean> {
  const owner = ownerOf(pod);
  if (owner?.kind !== 'StatefulSet') return false;
  const set = await cluster
    .get(STATEFUL_SETS, { namespace: pod.metadata.namespace ?? '', name: owner.name })
    .catch(ignoreStatus(403));
  const { observedGeneration, currentRevision, updateRevision } = set?.status ?? {};
  const revision = labelOf(pod, REVISION_LABEL);
  const { type, rollingUpdate } = set?.spec?.updateStrategy ?? {};
  // Below a partition the controller would make the same pod again. Without `rollingUpdate` it chooses one itself.
  const isPartitioned = revision === currentRevision && type !== 'OnDelete' && rollingUpdate?.partition !== 0;
  return (
    set !== undefined && observedGeneration === set.metadata.generation && revision !== updateRevision && !isPartitioned
  );
}

async function readNeeds(cluster: Cluster, { pods: [pod] }: Cohort, unfinished: Found[]): Promise<string[]> {
  if (unfinished.length === 0 || ownerOf(pod)?.kind === 'Job') return [];
  if (isDatabase(pod.spec)) return unfinished.map(({ subject }) => subject.name);
  const namespace = pod.metadata.namespace ?? '';
  const needing: string[] = [];
  for (const service of ifKnown(await look(cluster.list(SERVICES, { namespace }))) ?? []) {
    const matchLabels = service.spec?.selector;
    if (!matchLabels || !selects({ matchLabels }, pod.metadata.labels ?? {})) continue;
    const callers = unfinished.filter(({ latest }) => callsService(latest.job, nameOf(service), pod.spec));
    if (callers.length === 0) continue;
    const serving = await cluster.find(
      PODS,
      { namespace, labelSelector: selectorFor(matchLabels) },
      (each) => !isGated(each) && !each.metadata.deletionTimestamp,
    );
    if (!serving) needing.push(...callers.map(({ subject }) => subject.name));
  }
  return needing;
}

/** What the gate would do now, for someone who has neither the server's settings nor its record of cleared templates. */
export async function* surveyGates(
  cluster: Cluster,
  namespace: string | undefined,
  words: Words,
  now: number,
): AsyncGenerator<Judged> {
  const byNamespace = groupBy(await readLabelledPods(cluster, namespace), (pod) => pod.metadata.namespace ?? '');
  const settings = { words, sidecars: DEFAULT_SIDECARS, defaults: DEFAULT_POLICY };
  for (const [home, pods] of byNamespace) yield* await judge(cluster, home, cohortsOf(pods), new Set(), settings, now);
}
