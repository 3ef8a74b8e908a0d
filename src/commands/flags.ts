// Flags that several commands share, and the parsers of flag values.

import { type Command, InvalidArgumentError, Option } from 'commander';
import duration from 'parse-duration';
import { DEFAULT_POLICY, POLICY_NAMES, type Policy, parsePolicy, validValues } from '../migrations/model/policy.ts';
import { DEFAULT_WORDS } from '../migrations/recognise/recognition.ts';

export const OWN_NAMESPACE = 'jobgate-system';

export type OutputFormat = 'table' | 'json';

export interface ClusterOptions {
  kubeconfig?: string;
  context?: string;
}

export function clusterFlags(command: Command): Command {
  return command
    .option('--kubeconfig <file>', 'instead of $KUBECONFIG or ~/.kube/config')
    .option('--context <name>', 'instead of the current context');
}

export function outputFlag(): Option {
  return new Option('-o, --output <format>', 'how to print').choices(['table', 'json']).default('table');
}

export function wordsFlag(): Option {
  const help = 'words that mark a Job as a migration; a leading * also matches the end of a longer word';
  return listFlag('--migration-words <list>', help, DEFAULT_WORDS).env('JOBGATE_MIGRATION_WORDS');
}

/** The cluster's defaults, which a Namespace or a Job overrides with the annotation of the same name. */
export function policyFlags(): Option[] {
  return POLICY_NAMES.map((name) => {
    const parse = (text: string): string | string[] => {
      const value = parsePolicy(name, text);
      if (!value) throw new InvalidArgumentError(`It must be ${validValues(name)}.`);
      return value;
    };
    const flag = new Option(`--${name} <value>`, `default of jobgate.io/${name}: ${validValues(name)}`).argParser(
      parse,
    );
    return flag.default(DEFAULT_POLICY[name], String(DEFAULT_POLICY[name]));
  });
}

export type PolicyOptions = Omit<Policy, 'run-when'> & { runWhen: Policy['run-when'] };

export function policyFrom({ concurrency, inputs, ignore, ttl, rollback, jobs, runWhen }: PolicyOptions): Policy {
  return { concurrency, inputs, ignore, ttl, rollback, jobs, 'run-when': runWhen };
}

export function listFlag(flags: string, help: string, fallback: string[]): Option {
  const parse = (text: string): string[] => text.split(',').flatMap((item) => item.trim() || []);
  return new Option(flags, help).argParser(parse).default(fallback, fallback.join(','));
}

export function parseName(text: string): string {
  if (/^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError('It must be a Kubernetes name: lowercase letters, digits, dots and dashes.');
}

export function integerParser(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number from ${min} to ${max}.`);
  };
}

/** Well below the longest delay that a timer can hold. */
const MAX_DURATION_MS = 168 * 3_600_000;

/** To milliseconds. */
export function parseDuration(text: string): number {
  // The library would also take a bare number, as milliseconds.
  const milliseconds = /^(0|(\d+(\.\d+)?(ms|s|m|h))+)$/.test(text) ? (duration(text) ?? Number.NaN) : Number.NaN;
  if (milliseconds <= MAX_DURATION_MS) return milliseconds;
  throw new InvalidArgumentError('It must be a duration of up to 168h, such as 500ms, 30s, 10m or 1h.');
}
