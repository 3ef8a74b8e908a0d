import { printable } from '../basics/text.ts';
import { formatRef } from '../cluster/metadata.ts';
import { type FileProblem, loadManifests } from '../manifests/files.ts';
import { type Forecast, forecast } from '../migrations/forecast.ts';
import { wordPattern } from '../migrations/recognition.ts';
import type { OutputFormat } from './flags.ts';
import { plural, printJson, printLines } from './output.ts';

interface CheckOptions {
  output: OutputFormat;
  serverSide?: boolean;
  migrationWords: string[];
}

export async function check(paths: string[], options: CheckOptions): Promise<void> {
  const loaded = await loadManifests(paths);
  const { jobs, problems } = forecast(
    loaded.manifests,
    wordPattern(options.migrationWords),
    options.serverSide === true,
  );
  const errors = [...loaded.problems, ...problems];
  if (options.output === 'json') printJson({ jobs, errors });
  else if (loaded.manifests.length + errors.length === 0) printLines(['The input is empty.']);
  else if (jobs.length > 0 || errors.length === 0) printLines([...jobs.flatMap(describe), summarize(jobs)]);
  for (const error of errors) console.error(printable(`error: ${place(error)}: ${error.cause}`));
  if (errors.length > 0) process.exitCode = 2;
}

function place({ file, line }: Pick<FileProblem, 'file' | 'line'>): string {
  return line === undefined ? file : `${file}:${line}`;
}

function describe(job: Forecast): string[] {
  const rows = job.handled
    ? [
        ['handled', `yes: ${job.reason}`],
        ['strategy', `${job.strategy}: ${job.strategyReason}`],
        ['hash', job.hash],
        ['runs as', job.runsAs],
        ...job.waiters.map((waiter) => ['awaited by', waiter]),
        ...job.warnings.map((warning) => ['warning', warning]),
      ]
    : [['handled', `no: ${job.reason}`]];
  return [
    `Job ${formatRef(job)} (${place(job)})`,
    ...rows.map(([label = '', text]) => `  ${label.padEnd(12)}${text}`),
    '',
  ];
}

function summarize(jobs: Forecast[]): string {
  if (jobs.length === 0) return 'No Jobs in the input.';
  return `${plural(jobs.length, 'Job')}, ${jobs.filter(({ handled }) => handled).length} handled.`;
}
