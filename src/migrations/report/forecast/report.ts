// All that `check` says. Scripts read these fields, so they are only ever added to.
import { formatRef, type KubeObject, nameOf } from '../../../cluster/metadata.ts';
import { owningRelease } from '../../../helm/records.ts';
import type { FileProblem, Loaded } from '../../../manifests/files.ts';
import type { Warning } from './codes.ts';
import { type Assumptions, type Forecast, forecast, mayBeHandled } from './forecast.ts';
import { Input, type Located } from './input.ts';
import { misspeltOnJob, misspeltOnNamespace } from './spelling.ts';
import { suggestionsFor } from './suggestions.ts';
import { forecastUpgrade, predecessors, type Rendering, type Upgrade } from './upgrade.ts';
import { type Varying, varyingIn } from './varying.ts';
import { warningsOn } from './warnings.ts';

interface Handled {
  handled: true;
  hash: string;
  runsAs: string;
  waiters: string[];
  /** What the server would tell the installer about the Job's policies. */
  warnings: string[];
}

export type JobReport = {
  file: string;
  line: number;
  namespace?: string;
  name: string;
  reason: string;
  /** `maybe`: it looks like one, and is not taken for one without the label. */
  migration: 'yes' | 'maybe' | 'no';
  upgrade?: Upgrade;
} & ({ handled: false } | Handled);

export interface WarningReport extends Warning {
  subject: string;
  file?: string;
  line?: number;
}

export interface Report {
  jobs: JobReport[];
  warnings: WarningReport[];
  suggestions: WarningReport[];
  errors: FileProblem[];
}

export type Examined = Forecast & { varying: Varying };

/** `deployed` is what the manifests replace, if that is known. */
export function reportOn(
  loaded: Loaded,
  deployed: Loaded | undefined,
  assumptions: Assumptions,
): { report: Report; forecasts: Examined[] } {
  const revisionOf = ({ manifests }: Loaded): Rendering => {
    const input = new Input(manifests);
    return { input, jobs: forecast(input, assumptions) };
  };
  const [after, before] = [revisionOf(loaded), deployed && revisionOf(deployed)];
  const earlierErrors = [...(deployed?.problems ?? []), ...(before?.input.problems ?? [])];
  // A Job in a broken document would pass for a new one.
  const isComparable = before && earlierErrors.length === 0;
  const upgrades = isComparable ? forecastUpgrade(before, after) : [];
  const olds = isComparable ? predecessors(before, after) : [];
  const forecasts = after.jobs.map((job, index) => {
    const old = olds[index];
    const earlier = old && before && { job: old.object, input: before.input };
    return { ...job, varying: mayBeHandled(job) ? varyingIn(job, after.input, earlier) : { name: false, items: [] } };
  });
  const withMigrations = new Set(after.jobs.filter(({ handling }) => handling).map(releaseOf));
  const report = {
    jobs: after.jobs.map((job, index) => jobReport(job, upgrades[index])),
    warnings: [
      ...emptiness(loaded, 'the input'),
      ...(deployed ? emptiness(deployed, 'the input of --against') : []),
      ...after.input.namespaces.flatMap((each) => about('Namespace', each, misspeltOnNamespace(each.object))),
      ...after.jobs.flatMap((job) =>
        about('Job', job, [
          ...misspeltOnJob(job.object),
          ...warningsOn(job, assumptions, withMigrations.has(releaseOf(job))),
        ]),
      ),
    ],
    suggestions: forecasts.flatMap((job) => about('Job', job, suggestionsFor(job, job.varying))),
    errors: [...loaded.problems, ...after.input.problems, ...earlierErrors],
  };
  return { report, forecasts };
}

/** What is installed together: a Helm release, or else a namespace. */
function releaseOf({ object }: Forecast): string {
  const release = owningRelease(object);
  return release ? `release ${release.name}` : `namespace ${object.metadata.namespace}`;
}

function refOf(object: KubeObject): { namespace?: string; name: string } {
  const { namespace, generateName } = object.metadata;
  return { namespace: namespace || undefined, name: nameOf(object) || (generateName ?? '') };
}

export function jobReport(forecast: Forecast, upgrade: Upgrade | undefined): JobReport {
  const { file, line, object, reason, policy, handling, recognition, isCandidate, eventsToKeep } = forecast;
  const isMigration = recognition === 'migration' || recognition === 'queued elsewhere' || eventsToKeep;
  const migration: JobReport['migration'] = isMigration ? 'yes' : isCandidate ? 'maybe' : 'no';
  const subject = { file, line, ...refOf(object), reason, migration };
  if (!handling) return { ...subject, handled: false, upgrade };
  return { ...subject, handled: true, ...handling, warnings: policy.warnings, upgrade };
}

function about(kind: string, { file, line, object }: Located<KubeObject>, warnings: Warning[]): WarningReport[] {
  return warnings.map((warning) => ({ ...warning, subject: `${kind} ${formatRef(refOf(object))}`, file, line }));
}

function emptiness({ manifests, problems }: Loaded, subject: string): WarningReport[] {
  if (manifests.length + problems.length > 0) return [];
  const problem = 'It holds no objects, as when the command that renders it has failed.';
  return [{ code: 'empty-input', problem, cure: "Look at that command's errors, or at the path.", subject }];
}
