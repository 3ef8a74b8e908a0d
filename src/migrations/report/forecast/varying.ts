// What a chart renders anew each time, though the work is the same. A wrong guess would have a run left out, so a
// variable needs more than a value that looks like a time or a number.
import { objectsIn } from '../../../basics/wire.ts';
import type { Job, Secret } from '../../../cluster/kinds.ts';
import { labelOf, nameOf } from '../../../cluster/metadata.ts';
import { changedInputs, secretDigestsOf } from '../../content/inputs.ts';
import { containersOf } from '../../model/pods.ts';
import { parsePolicy } from '../../model/policy.ts';
import { seemsToVary } from '../../recognise/naming.ts';
import { nameLessRelease } from '../../recognise/recognition.ts';
import type { Forecast } from './forecast.ts';
import type { Input } from './input.ts';

export interface Varying {
  name: boolean;
  /** As `jobgate.io/ignore` would list them, less those that it does. */
  items: string[];
}

/** A Job, and the manifests that it came with. */
export interface Rendered {
  job: Job;
  input: Input;
}

/** A date and a time of day, in any of the usual layouts that a chart may give `date`. */
export const TIME = /^([a-z]{3},? )?(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|[a-z]{3,9} +\d\d?,?( \d{4})?),?[ T]\d\d?:\d\d/i;
const STAMP = /^(1\d{9}|20\d{12})$/;
const OF_RENDERING = /(timestamp|(deploy|release|render|restart|roll)[a-z]*[-_.]?(time|date|at))$/i;
const OF_CHANCE = /(roll-?me|random|nonce|force[-_]?(re)?(deploy|restart|run))$/i;
/** These say what to run, or where. */
const OF_THE_WORK = /schema|migrat|alembic|target|(?<![a-z])(db|database|git|sha|commit|ref|tag|host|name|user|url)/i;

export function varyingIn({ object: job, policy }: Forecast, input: Input, earlier: Rendered | undefined): Varying {
  const values = valuesIn(job);
  const seen = [...values].filter(([item, value]) => showsItself(item, value, job)).map(([item]) => item);
  // Beside a new image, any value may have changed for a reason.
  const isComparable = earlier && imagesOf(earlier.job) === imagesOf(job);
  const compared = isComparable ? regenerated({ job, input }, earlier) : [];
  const isIgnored = (item: string): boolean =>
    policy.ignore.some((each) => each === 'all' || each === item || item.startsWith(`${each}/`));
  const labels = job.spec.template.metadata?.labels;
  const items = new Set([...(labels?.['helm.sh/chart'] ? ['labels'] : []), ...seen, ...compared]);
  return {
    name: seemsToVary(nameLessRelease(job)) || (earlier !== undefined && nameOf(earlier.job) !== nameOf(job)),
    items: [...items].filter((item) => !isIgnored(item) && parsePolicy('ignore', item)?.length === 1),
  };
}

function valuesIn(job: Job): Map<string, string> {
  const { containers, initContainers } = containersOf(job);
  const variables = [...(initContainers ?? []), ...(containers ?? [])].flatMap(({ env }) => objectsIn(env));
  const annotations = Object.entries(job.spec.template.metadata?.annotations ?? {});
  return new Map([
    ...annotations.map(([key, value]) => [`annotations/${key}`, value] as const),
    ...variables.map(({ name, value }) => [`env/${name}`, String(value ?? '')] as const),
  ]);
}

function imagesOf(job: Job): string {
  return (containersOf(job).containers ?? []).map(({ image }) => image).join();
}

function showsItself(item: string, value: string, job: Job): boolean {
  const isAnnotation = item.startsWith('annotations/');
  if (isAnnotation && TIME.test(value)) return true;
  if (!value || OF_THE_WORK.test(item)) return false;
  return (
    (/revision$/i.test(item) && /^\d{1,4}$/.test(value)) ||
    (OF_RENDERING.test(item) && (TIME.test(value) || STAMP.test(value))) ||
    (/chart/i.test(item) && /\d\.\d+\.\d/.test(value)) ||
    (OF_CHANCE.test(item) && isToken(value)) ||
    value === labelOf(job, 'helm.sh/chart')
  );
}

/** The values that differ between two renderings as two random ones would. */
function regenerated(now: Rendered, before: Rendered): string[] {
  const [was, is] = [before, now].map(({ job, input }) => input.secretsFor(job)) as [Secrets, Secrets];
  const digests = (secrets: Secrets): Record<string, string> => secretDigestsOf(now.job, secrets, 'offline', []);
  const secrets = changedInputs(digests(was), digests(is)).filter((item) => {
    const [, name = '', only] = item.split('/');
    const [old, next] = [was, is].map((each) => each.get(name)?.data ?? {});
    const keys = only ? [only] : Object.keys({ ...old, ...next });
    return keys.every((key) => old?.[key] === next?.[key] || areRandom(key, decode(old?.[key]), decode(next?.[key])));
  });
  const earlier = valuesIn(before.job);
  // A checksum may stand for something that the Job reads in a way that jobgate cannot see.
  const values = [...valuesIn(now.job)].filter(
    ([item, value]) => !/checksum|hash/i.test(item) && areRandom(item, earlier.get(item) ?? '', value),
  );
  return [...values.map(([item]) => item), ...secrets];
}

type Secrets = Map<string, Secret>;

function decode(text = ''): string {
  return Buffer.from(text, 'base64').toString();
}

function areRandom(key: string, a: string, b: string): boolean {
  if (a === b) return false;
  if ([a, b].every((each) => each.startsWith('-----BEGIN '))) return true;
  const inCommon = [...a].filter((letter, index) => b[index] === letter).length;
  const isNamed = OF_THE_WORK.test(key) && !/password/i.test(key);
  return !isNamed && a.length === b.length && isToken(a) && isToken(b) && inCommon < a.length / 2;
}

/** Not a word, a number or an address. */
function isToken(value: string): boolean {
  return /^[!-~]{5,}$/.test(value) && !/^([A-Z]?[a-z_-]+|[A-Z_]+|v?[\d.]+)$|:\/\//.test(value);
}
