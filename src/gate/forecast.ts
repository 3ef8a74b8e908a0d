// What `jobgate check` says about the gate: who will wait for what, and what could go wrong.

import * as v from 'valibot';
import { truncate } from '../basics/text.ts';
import { optionalNumber, optionalString, stringMap } from '../basics/wire.ts';
import { podSpecSchema, SERVICES, type Service } from '../cluster/kinds.ts';
import { annotationOf, formatRef, metadataSchema, nameOf } from '../cluster/metadata.ts';
import { owningRelease } from '../helm/records.ts';
import type { FileManifest } from '../manifests/files.ts';
import { MIGRATION_LABEL, WAIT_FOR_LABEL } from '../migrations/keys.ts';
import { HOOK_ANNOTATION, isHook, VERSION_LABEL } from '../migrations/model/job.ts';
import { containersOf } from '../migrations/model/pods.ts';
import { migrationNameOf } from '../migrations/recognise/naming.ts';
import type { Warning } from '../migrations/report/forecast/codes.ts';
import type { Forecast } from '../migrations/report/forecast/forecast.ts';
import { withoutNulls } from '../migrations/report/forecast/nulls.ts';
import type { WarningReport } from '../migrations/report/forecast/report.ts';
import { awaitedBy, circleThrough, compare } from './decide.ts';
import { isDatabase, needsPods, sharesImage } from './needs.ts';
import { imagesIn, marksOf, repositoryOf } from './pods.ts';
import { marksOfJob } from './subjects.ts';

const KINDS = ['Deployment', 'StatefulSet', 'DaemonSet', 'Job'];
/** Overlays that repeat one release would otherwise pair each of their workloads with each of their Jobs. */
const MAX_RELATED = 50;

const amount = v.nullish(v.union([v.number(), v.string()]));
const strategy = v.nullish(
  v.object({ type: optionalString, rollingUpdate: v.nullish(v.object({ maxUnavailable: amount, maxSurge: amount })) }),
);
const workloadSchema = v.object({
  kind: v.picklist(KINDS),
  metadata: metadataSchema,
  spec: v.object({
    replicas: optionalNumber,
    progressDeadlineSeconds: optionalNumber,
    activeDeadlineSeconds: optionalNumber,
    strategy,
    updateStrategy: strategy,
    template: v.object({ metadata: v.nullish(v.object({ labels: v.nullish(stringMap) })), spec: podSpecSchema }),
  }),
});
type Workload = v.InferInput<typeof workloadSchema>;

export interface GateReport {
  workload: string;
  namespace?: string;
  file: string;
  line: number;
  /** The value of its label. */
  waitFor: string;
  migrations: string[];
  /** How many pods of the version before are down for as long as the migration takes. */
  podsLost?: number;
  /** After this long at the gate, the Deployment counts as failed. */
  progressDeadlineSeconds?: number;
}

export interface GateForecast {
  gates: GateReport[];
  warnings: WarningReport[];
  suggestions: WarningReport[];
  /** The workloads that should wait and do not, with the value for their label. */
  unlabelled: { kind: string; name: string; release?: string; waitFor: string }[];
}

type Migration = Forecast & { name: string; names: string[] };

export function forecastGates(manifests: FileManifest[], jobs: Forecast[]): GateForecast {
  const migrations = new Related(
    jobs
      .filter(({ handling, object, recognition }) => handling || (isHook(object) && recognition === 'migration'))
      .map((job) => ({ ...job, name: nameOf(job.object), names: [nameOf(job.object)] })),
  );
  const services = manifests
    .map(({ object }) => object.kind === 'Service' && withoutNulls(object))
    .filter((each) => v.is(SERVICES.schema, each));
  const result: GateForecast = { gates: [], warnings: [], suggestions: [], unlabelled: [] };
  for (const { file, line, object } of manifests) {
    const workload = KINDS.includes(object.kind) && withoutNulls(object);
    if (!v.is(workloadSchema, workload)) continue;
    const ref = { namespace: workload.metadata.namespace || undefined, name: nameOf(workload) };
    const about = (each: Warning): WarningReport => ({
      ...each,
      subject: `${workload.kind} ${formatRef(ref)}`,
      file,
      line,
    });
    const waitFor = selectorOf(workload.spec.template);
    if (!waitFor) {
      const wanted = labelFor(workload, migrations);
      if (!wanted) continue;
      result.unlabelled.push({
        kind: workload.kind,
        name: ref.name,
        release: owningRelease(workload)?.name,
        waitFor: wanted,
      });
      result.suggestions.push(about(noWait(wanted)));
      continue;
    }
    const selected = migrations.under(`name ${waitFor}`, ref.namespace);
    const own =
      workload.kind === 'Job' &&
      selected.concat(migrations.under(`name ${ref.name}`, ref.namespace)).find(({ name }) => name === ref.name);
    const awaited = awaitedBy(waitFor, own ? own.name : undefined, selected);
    if (awaited.length > 0)
      result.gates.push({
        workload: `${workload.kind}/${ref.name}`,
        namespace: ref.namespace,
        file,
        line,
        waitFor,
        migrations: awaited.map(({ name }) => name),
        ...costOf(workload),
      });
    const problems = [
      selected.length === 0 && selectsNothing(waitFor),
      own && awaited.length > 0 && circle(own, migrations),
      needed(workload, awaited, services),
      postHook(workload, awaited),
      !own && deadlineAtGate(workload, awaited),
    ];
    const guess = guessed(workload, awaited);
    if (guess) result.suggestions.push(about(guess));
    result.warnings.push(...problems.flatMap((each) => (each ? about(each) : [])));
  }
  return result;
}

/** Migrations by each value of the label that would select them, and by the repositories of their images. */
class Related {
  readonly #byKey = new Map<string, Migration[]>();

  constructor(migrations: Migration[]) {
    for (const migration of migrations) {
      const parts = migration.name.split('-');
      const selectors = parts.map((_, index) => `name ${parts.slice(0, index + 1).join('-')}`);
      const repositories = imagesIn(containersOf(migration.object)).map((image) => `image ${repositoryOf(image)}`);
      for (const key of new Set([...selectors, ...repositories])) {
        for (const place of new Set(['*', migration.object.metadata.namespace ?? ''])) {
          const list = this.#byKey.get(`${place} ${key}`) ?? [];
          if (list.length < MAX_RELATED) this.#byKey.set(`${place} ${key}`, [...list, migration]);
        }
      }
    }
  }

  /** An object with no namespace goes wherever the installer is pointed, so it is near everything. */
  under(key: string, namespace: string | null | undefined): Migration[] {
    return (namespace ? [namespace, ''] : ['*']).flatMap((place) => this.#byKey.get(`${place} ${key}`) ?? []);
  }
}

function selectorOf({ metadata }: Pick<Workload['spec']['template'], 'metadata'>): string | undefined {
  return metadata?.labels?.[WAIT_FOR_LABEL];
}

function costOf({ kind, spec }: Workload): Pick<GateReport, 'podsLost' | 'progressDeadlineSeconds'> {
  if (kind === 'Job') return {};
  const replicas = kind === 'DaemonSet' ? Number.POSITIVE_INFINITY : (spec.replicas ?? 1);
  const { type, rollingUpdate } = spec.strategy ?? spec.updateStrategy ?? {};
  const unavailable = rollingUpdate?.maxUnavailable ?? (kind === 'Deployment' ? '25%' : 1);
  const count =
    typeof unavailable === 'number' ? unavailable : Math.floor((Number.parseInt(unavailable, 10) * replicas) / 100);
  // A Deployment that may neither add a pod nor lose one loses one.
  const least = Number.parseInt(String(rollingUpdate?.maxSurge), 10) === 0 ? 1 : 0;
  const podsLost =
    type === 'Recreate' ? replicas : type === 'OnDelete' ? 0 : Math.min(Math.max(count, least), replicas);
  return {
    podsLost: Number.isFinite(podsLost) ? podsLost : undefined,
    progressDeadlineSeconds: kind === 'Deployment' ? (spec.progressDeadlineSeconds ?? 600) : undefined,
  };
}

/** For a workload that shares a migration's image and has no other way of waiting. */
function labelFor({ kind, metadata, spec: { template } }: Workload, migrations: Related): string | undefined {
  const hasOwnWait = template.spec.initContainers?.some(({ name, command, args }) =>
    /wait|migrat/i.test(JSON.stringify([name, command, args])),
  );
  if (kind === 'Job' || hasOwnWait || isDatabase(template.spec)) return undefined;
  const candidates = imagesIn(template.spec).flatMap((image) =>
    migrations.under(`image ${repositoryOf(image)}`, metadata.namespace),
  );
  // Helm itself waits for a pre hook, and a post hook is meant to follow the workloads.
  const migration = candidates.find(
    ({ object, handling }) =>
      !isHook(object) && sharesImage(object, template.spec) && !handling?.waiters.includes(`${kind}/${metadata.name}`),
  );
  return migration?.handling && migrationNameOf(migration.object, undefined);
}

function noWait(migration: string): Warning {
  return {
    code: 'no-wait',
    problem: `It has the image of the migration ${migration}, and its new pods start before that has run.`,
    cure: `Give its pod template the label ${WAIT_FOR_LABEL}: ${migration}`,
  };
}

function selectsNothing(selector: string): Warning {
  return {
    code: 'waits-for-nothing',
    problem: `Its label ${WAIT_FOR_LABEL}=${truncate(selector, 63)} selects no migration here. Unless one is deployed separately, its pods never start.`,
    cure: "Give the label the name of a migration's Job, or of the release whose name that begins with.",
  };
}

function circle(own: Migration, migrations: Related): Warning | undefined {
  const reached = new Set([own]);
  const selectors = new Map<string, string>();
  for (const { name, object } of reached) {
    const selector = selectorOf(object.spec.template);
    if (!selector || reached.size > MAX_RELATED) continue;
    selectors.set(name, selector);
    for (const next of migrations.under(`name ${selector}`, object.metadata.namespace)) reached.add(next);
  }
  const others = circleThrough(own.name, selectors, [...reached]).filter((name) => name !== own.name);
  if (others.length === 0) return undefined;
  return {
    code: 'wait-circle',
    problem: `It and ${others.join(', ')} wait for each other, so none of them starts.`,
    cure: `Take ${WAIT_FOR_LABEL} off the one that is to run first.`,
  };
}

function needed(
  { kind, spec: { template } }: Workload,
  awaited: Migration[],
  services: Service[],
): Warning | undefined {
  if (kind === 'Job' || awaited.length === 0) return undefined;
  const caller = awaited.find(({ object }) =>
    needsPods(object, { labels: template.metadata?.labels ?? {}, spec: template.spec }, services),
  );
  return (
    caller && {
      code: 'waits-for-its-user',
      problem: `It waits for the migration ${caller.name}, which seems to need it.`,
      cure: `Take ${WAIT_FOR_LABEL} off this workload. It may have come through global values.`,
    }
  );
}

function postHook({ kind }: Workload, awaited: Migration[]): Warning | undefined {
  const hook = awaited.find(({ object }) => /post-(install|upgrade)/.test(annotationOf(object, HOOK_ANNOTATION) ?? ''));
  if (!hook || kind === 'Job') return undefined;
  return {
    code: 'waits-for-post-hook',
    problem: `It waits for the post hook ${hook.name}. Under --wait, as Flux and Argo CD deploy, that hook waits for it in turn.`,
    cure: `Deploy without --wait, or take ${WAIT_FOR_LABEL} off this workload.`,
  };
}

function deadlineAtGate({ kind, spec }: Workload, awaited: Migration[]): Warning | undefined {
  if (kind !== 'Job' || !spec.activeDeadlineSeconds || awaited.length === 0) return undefined;
  return {
    code: 'deadline-at-gate',
    problem: 'Its activeDeadlineSeconds runs while its pod waits at the gate.',
    cure: `Move the deadline to the pod template, or label the Job ${MIGRATION_LABEL}: "true" so that it waits before it starts.`,
  };
}

/** Outside Helm, only a shared image or version label says which Job belongs to a version. */
function guessed({ spec: { template } }: Workload, awaited: Migration[]): Warning | undefined {
  const marks = marksOf(imagesIn(template.spec), template.metadata?.labels?.[VERSION_LABEL]);
  const loose = awaited.find(
    ({ object }) =>
      !owningRelease(object) && !marksOfJob(object).some((mark) => marks.some((own) => compare(own, mark) === 'same')),
  );
  if (!loose) return undefined;
  return {
    code: 'gate-guess',
    problem: `It shares no image or version with ${loose.name}, so its new pods start if no new Job comes within five seconds.`,
    cure: `Give both pod templates the label ${VERSION_LABEL}, with the same value in each release.`,
  };
}
