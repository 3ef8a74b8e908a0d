import { printable } from '../basics/text.ts';
import { formatRef } from '../cluster/metadata.ts';
import { forecastGates, type GateForecast, type GateReport } from '../gate/forecast.ts';
import { loadManifests } from '../manifests/files.ts';
import { wordPattern } from '../migrations/recognise/recognition.ts';
import type { Assumptions } from '../migrations/report/forecast/forecast.ts';
import { type JobReport, type Report, reportOn, type WarningReport } from '../migrations/report/forecast/report.ts';
import type { CheckOptions } from './check-flags.ts';
import { stepsFor } from './check-steps.ts';
import { policyFrom } from './flags.ts';
import { plural, printJson, printLines } from './output.ts';

export async function check(paths: string[], options: CheckOptions): Promise<void> {
  const { allow = [], live, namespace } = options;
  if (live && (!namespace || paths.length > 0 || options.against))
    throw new Error('--live takes --namespace, and no files');
  if (!live && paths.length === 0)
    throw new Error("missing required argument 'file'; give files or folders, or --live with --namespace");
  if (!live && namespace) throw new Error('--namespace needs --live');
  const { isEmpty, gate, steps, ...whole } =
    live && namespace ? await checkLive(namespace, options) : await checkFiles(paths, options);
  const isShown = ({ code }: WarningReport): boolean => !allow.includes(code);
  const report = {
    ...whole,
    gates: gate.gates,
    warnings: [...whole.warnings, ...gate.warnings].filter(isShown),
    suggestions: [...whole.suggestions, ...gate.suggestions].filter(isShown),
    steps,
  };
  const { jobs, gates, warnings, suggestions, errors } = report;

  if (options.output === 'json') printJson(report);
  else if (jobs.length + warnings.length > 0 || errors.length === 0) {
    printLines([
      ...jobs.flatMap(describeJob),
      ...gates.flatMap(describeGate),
      ...suggestions.flatMap((each) => describeAdvice('Suggestion', each)),
      ...warnings.flatMap((each) => describeAdvice('Warning', each)),
      ...(steps.length > 0
        ? [
            live
              ? 'Take these steps, and then check again, since a chart may ignore a value:'
              : 'Take these steps, unless you have already:',
            ...steps.map((step) => `  ${step}`),
            '',
          ]
        : []),
      isEmpty && errors.length === 0
        ? 'The input is empty.'
        : summarize(report, live ? `namespace ${namespace}` : 'the input'),
    ]);
  }
  for (const error of errors) console.error(printable(`error: ${place(error)}: ${error.cause}`));
  const willFail = jobs.some(({ upgrade }) => upgrade?.outcome === 'will fail');
  if (errors.length > 0) process.exitCode = 2;
  else if (options.strict && (willFail || warnings.length > 0)) process.exitCode = 1;
}

type Checked = Report & { gate: GateForecast; isEmpty?: boolean; steps: string[] };

function assumptionsOf(options: CheckOptions, defaults = policyFrom(options)): Assumptions {
  const { migrationWords, sidecars, serverSide = false } = options;
  return { words: wordPattern(migrationWords), sidecars, defaults, isServerSideApply: serverSide };
}

async function checkFiles(paths: string[], options: CheckOptions): Promise<Checked> {
  const { against } = options;
  if (against === '-' && paths.includes('-')) throw new Error('only one of the two inputs can be standard input');
  const loaded = await loadManifests(paths);
  const { report, forecasts } = reportOn(
    loaded,
    against === undefined ? undefined : await loadManifests([against]),
    assumptionsOf(options),
  );
  const gate = forecastGates(loaded.manifests, forecasts);
  return { ...report, gate, steps: stepsFor(forecasts, gate), isEmpty: loaded.manifests.length === 0 };
}

async function checkLive(namespace: string, options: CheckOptions): Promise<Checked> {
  // Checking files needs none of the client's code.
  const [{ connect }, live] = await Promise.all([import('./incident.ts'), import('./check-live.ts')]);
  const cluster = connect(options);
  const [found, defaults] = await Promise.all([
    live.readNamespaceAsManifests(cluster, namespace),
    live.readInstalledPolicy(cluster, policyFrom(options)),
  ]);
  const { report, forecasts } = reportOn(
    { manifests: found.manifests, problems: [] },
    found.earlier.length > 0 ? { manifests: found.earlier, problems: [] } : undefined,
    assumptionsOf(options, defaults),
  );
  const gate = forecastGates(found.manifests, forecasts);
  const [jobs, values] = await Promise.all([
    live.reportOnLiveJobs(cluster, forecasts, assumptionsOf(options, defaults)),
    live.readValues(cluster, found.records),
  ]);
  return { ...report, jobs, gate, steps: stepsFor(forecasts, gate, { home: found.home, values }) };
}

function place({ file, line }: { file?: string; line?: number }): string {
  return line ? `${file}:${line}` : `${file}`;
}

function block(title: string, rows: string[][]): string[] {
  return [title, ...rows.map(([label = '', text]) => `  ${label.padEnd(12)}${text}`), ''];
}

function describeJob(job: JobReport): string[] {
  const rows = job.handled
    ? [
        ['handled', `yes: ${job.reason}`],
        ['hash', job.hash],
        ['runs as', job.runsAs],
        ...job.waiters.map((waiter) => ['awaited by', waiter]),
      ]
    : [['handled', `no: ${job.reason}`]];
  if (job.upgrade) rows.push(['upgrade', `${job.upgrade.outcome}: ${job.upgrade.reason}`]);
  return block(`Job ${formatRef(job)} (${place(job)})`, rows);
}

function describeGate(gate: GateReport): string[] {
  const { workload, namespace, migrations, podsLost, progressDeadlineSeconds: deadline } = gate;
  const rows = [['waits for', migrations.join(', ')]];
  if (podsLost !== undefined)
    rows.push([
      'meanwhile',
      podsLost > 0
        ? `${plural(podsLost, 'pod')} of the old version ${podsLost > 1 ? 'are' : 'is'} down`
        : 'every pod of the old version serves',
    ]);
  if (deadline) rows.push(['deadline', `the rollout counts as failed after ${deadline}s (progressDeadlineSeconds)`]);
  return block(`${workload.replace('/', namespace ? ` ${namespace}/` : ' ')} (${place(gate)})`, rows);
}

function describeAdvice(title: string, warning: WarningReport): string[] {
  const { code, subject, file, problem, cure } = warning;
  return block(`${title} ${code}: ${subject}${file ? ` (${place(warning)})` : ''}`, [
    ['problem', problem],
    ['cure', cure],
  ]);
}

function summarize({ jobs, warnings }: Report, source: string): string {
  const warned = warnings.length > 0 ? ` ${plural(warnings.length, 'warning')}.` : '';
  if (jobs.length === 0) return `No Jobs in ${source}.${warned}`;
  const outcomes = ['will run', 'may run', 'will fail'].flatMap((outcome) => {
    const count = jobs.filter(({ upgrade }) => upgrade?.outcome === outcome).length;
    return count > 0 ? `${count} ${outcome}` : [];
  });
  const handled = `${jobs.filter(({ handled }) => handled).length} handled`;
  const candidates = jobs.filter(({ migration }) => migration === 'maybe').length;
  const maybe = candidates > 0 ? [plural(candidates, 'candidate')] : [];
  return `${[plural(jobs.length, 'Job'), handled, ...maybe, ...outcomes].join(', ')}.${warned}`;
}
