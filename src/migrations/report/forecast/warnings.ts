// What makes a migration run too often, too seldom or for ever, as far as manifests can show it.
import { truncate } from '../../../basics/text.ts';
import type { Job } from '../../../cluster/kinds.ts';
import { owningRelease } from '../../../helm/records.ts';
import { contentOf } from '../../content/changes.ts';
import { configMapsOf, secretsOf } from '../../content/inputs.ts';
import { movingImages } from '../../decide/expiry.ts';
import { MIGRATION_LABEL, WAIT_FOR_LABEL } from '../../keys.ts';
import { isHook } from '../../model/job.ts';
import { containersOf, workingNames } from '../../model/pods.ts';
import { harmfulCommandIn } from '../../recognise/commands.ts';
import { seemsToVary } from '../../recognise/naming.ts';
import { nameLessRelease } from '../../recognise/recognition.ts';
import type { Code, Warning } from './codes.ts';
import { type Assumptions, type Forecast, reasonToExpire } from './forecast.ts';
import { TIME } from './varying.ts';

type Check = (forecast: Forecast, assumptions: Assumptions) => Omit<Warning, 'code'> | undefined;

const CHECKS: [Code, Check][] = [
  ['ttl', ttl],
  ['uncounted-configmap', uncountedConfigMap],
  ['uncounted-secret', uncountedSecret],
  ['harmful-command', harmfulCommand],
  ['version-label', versionLabel],
  ['timestamp', timestamp],
  ['varying-name', varyingName],
  ['moving-tag', movingTag],
  ['sidecar', sidecar],
  ['waiter', waiter],
  ['no-completions', noCompletions],
];

/** `hasMigrations` says whether any Job of the same release is handled. */
export function warningsOn(forecast: Forecast, assumptions: Assumptions, hasMigrations: boolean): Warning[] {
  const checks: [Code, Check][] = forecast.handling
    ? CHECKS
    : hasMigrations || hasVersionLabel(forecast.object)
      ? [['unhandled-job', unhandledJob]]
      : [];
  return checks.flatMap(([code, check]) => {
    const found = check(forecast, assumptions);
    return found ? [{ code, ...found }] : [];
  });
}

function list(items: string[]): string {
  return truncate([...new Set(items)].join(', '), 200);
}

function ttl(forecast: Forecast): ReturnType<Check> {
  const reason = reasonToExpire(forecast);
  if (!reason || isHook(forecast.object)) return undefined;
  return {
    problem: `Its TTL deletes the finished Job, because ${reason}. The next apply then runs it again, and a GitOps tool does so in a loop.`,
    cure: 'Remove ttlSecondsAfterFinished, or remove that cause.',
  };
}

/** Kustomize ends the name of a generated ConfigMap with a hash of its data, in this alphabet. */
const GENERATED_NAME = /-[bcdfghkmt24-9]{10}$/;

function uncountedConfigMap({ object: job, policy }: Forecast): ReturnType<Check> {
  const names = configMapsOf(job).filter((name) => !GENERATED_NAME.test(name));
  // Nothing says which ConfigMaps a checksum covers, so its author is trusted.
  const hasChecksum = Object.keys(job.spec.template.metadata?.annotations ?? {}).some(
    (key) =>
      /checksum|hash/i.test(key) && !/secret|hashicorp/i.test(key) && counts(job, 'annotations', key, policy.ignore),
  );
  if (policy.inputs !== 'None' || names.length === 0 || hasChecksum) return undefined;
  return {
    problem: `It reads the ConfigMap ${list(names)}, and a change there does not run it again.`,
    cure: 'Annotate the Job or its Namespace with jobgate.io/inputs: ConfigMaps, or put a checksum of the data in an annotation of the pod template.',
  };
}

function uncountedSecret({ object: job, policy }: Forecast): ReturnType<Check> {
  const names = secretsOf(job, policy.ignore).filter((name) => !GENERATED_NAME.test(name));
  const hasChecksum = Object.keys(job.spec.template.metadata?.annotations ?? {}).some(
    (key) =>
      /checksum|hash(?!icorp)/i.test(key) && /secret/i.test(key) && counts(job, 'annotations', key, policy.ignore),
  );
  if (policy.inputs === 'All' || names.length === 0 || hasChecksum) return undefined;
  return {
    problem: `It reads the Secret ${list(names)}. If that comes to name a new database, the Job does not run again.`,
    cure: 'Annotate the Job or its Namespace with jobgate.io/inputs: All. If the Secret does not matter, add secrets/NAME to jobgate.io/ignore.',
  };
}

function harmfulCommand({ object: job }: Forecast): ReturnType<Check> {
  const command = harmfulCommandIn(job);
  if (!command) return undefined;
  return {
    problem: `It runs "${list([command])}", and jobgate runs it again whenever the Job changes.`,
    cure: `Unless that is safe to repeat, label it ${MIGRATION_LABEL}: "false".`,
  };
}

/** Such a Job changes with every release, unless a TTL has removed it by then. */
function hasVersionLabel({ spec }: Job): boolean {
  const labels = spec.template.metadata?.labels;
  const isVersioned = ['helm.sh/chart', 'chart', 'app.kubernetes.io/version'].some((key) =>
    /\d/.test(labels?.[key] ?? ''),
  );
  return isVersioned && typeof spec.ttlSecondsAfterFinished !== 'number';
}

/** Whether a new value for this key of the pod template would run the migration again. */
function counts(job: Job, map: 'labels' | 'annotations', key: string, ignore: string[]): boolean {
  const { template } = job.spec;
  const entries = template.metadata?.[map];
  const metadata = { ...template.metadata, [map]: { ...entries, [key]: `${entries?.[key]}.1` } };
  const next = { ...job, spec: { ...job.spec, template: { ...template, metadata } } };
  const [before, after] = [job, next].map((each) => contentOf(each, { ignore, countsName: true }).work);
  return before !== after;
}

function versionLabel({ object: job, policy }: Forecast): ReturnType<Check> {
  const labels = job.spec.template.metadata?.labels;
  const key = ['helm.sh/chart', 'chart'].find((each) => /\d\.\d/.test(labels?.[each] ?? ''));
  if (!key || !counts(job, 'labels', key, policy.ignore)) return undefined;
  const orIgnore = counts(job, 'labels', key, ['labels']) ? '' : ', or add labels to jobgate.io/ignore';
  return {
    problem: `Its pod template has the label ${key}, so every new version of the chart runs it again.`,
    cure: `Take that label off the pod template${orIgnore}.`,
  };
}

function timestamp({ object: job, policy }: Forecast): ReturnType<Check> {
  const [key] =
    Object.entries(job.spec.template.metadata?.annotations ?? {}).find(([, value]) => TIME.test(value)) ?? [];
  if (!key || !counts(job, 'annotations', key, policy.ignore)) return undefined;
  const item = `annotations/${key}`;
  const orIgnore = counts(job, 'annotations', key, [item]) ? '' : `, or add ${list([item])} to jobgate.io/ignore`;
  return {
    problem: `The annotation ${list([key])} of its pod template holds a time. If that is the time of rendering, every upgrade runs it again.`,
    cure: `Take that annotation off the pod template${orIgnore}.`,
  };
}

function varyingName({ object: job, policy }: Forecast): ReturnType<Check> {
  if (policy['run-when'] !== 'AsDeclared' || !seemsToVary(nameLessRelease(job))) return undefined;
  return {
    problem:
      'Its name seems to carry a revision, version, date or random part. Each new name runs, although nothing else has changed.',
    cure: 'Annotate its Namespace with jobgate.io/run-when=Changed, or give it a fixed name.',
  };
}

function movingTag({ object: job }: Forecast): ReturnType<Check> {
  const images = movingImages(job);
  if (images.length === 0) return undefined;
  return {
    problem: `The image ${list(images)} has the tag latest or none, and a new image behind it does not run the Job again.`,
    cure: 'Pin the image to a version or a digest.',
  };
}

function sidecar({ object: job }: Forecast, { sidecars }: Assumptions): ReturnType<Check> {
  const pod = containersOf(job);
  const working = new Set(workingNames(pod, sidecars));
  const names = (pod.containers ?? []).map(({ name }) => name ?? '').filter((name) => !working.has(name));
  if (names.length === 0) return undefined;
  // These are the usual ways in which a migration ends its proxy.
  if (job.spec.template.spec?.shareProcessNamespace || /quitquitquit|\/shutdown/.test(JSON.stringify(pod)))
    return undefined;
  return {
    problem: `The container ${list(names)} has the name of a proxy. Unless something ends it, jobgate deletes the pod once the migration has ended, and its log with it.`,
    cure: 'Move it to initContainers, with restartPolicy: Always.',
  };
}

function waiter({ handling }: Forecast): ReturnType<Check> {
  if (!handling?.waiters.length) return undefined;
  const subject = `${list(handling.waiters)} names this Job`;
  return {
    problem: `${subject}. If it waits for the Job, a pod that starts before the Job is replaced sees the earlier run's success, and goes on too soon.`,
    cure: `Give the waiting pods the label ${WAIT_FOR_LABEL}, which holds them until the migration has succeeded.`,
  };
}

function noCompletions({ object: job }: Forecast, { isServerSideApply }: Assumptions): ReturnType<Check> {
  const { parallelism, completions } = job.spec;
  const mayBeHelm3 = owningRelease(job) && !isServerSideApply;
  if (!mayBeHelm3 || typeof parallelism !== 'number' || typeof completions === 'number') return undefined;
  return {
    problem: "It has parallelism and no completions, so Helm 3's --wait-for-jobs does not wait for it.",
    cure: 'Set completions, or remove parallelism.',
  };
}

function unhandledJob({ object: job, recognition }: Forecast): ReturnType<Check> {
  if (recognition !== 'unmarked' || isHook(job) || seemsToVary(nameLessRelease(job))) return undefined;
  return {
    problem: 'It is not handled, so a change to its template fails as immutable, and the whole upgrade with it.',
    cure: `If it is safe to run again, annotate its Namespace with jobgate.io/jobs=All, which needs no change to the chart, or label it ${MIGRATION_LABEL}: "true". If not, make it a hook, or label it "false" to leave it as it is.`,
  };
}
