// Charts put a revision, a version or a random part at the end of a Job's name, to get round its immutability.
// Jobs that differ only in that part are one migration. Jobs that are merely numbered, such as shards, are not.
import type { Job } from '../../cluster/kinds.ts';
import { labelOf, nameOf } from '../../cluster/metadata.ts';
import { owningRelease } from '../../helm/records.ts';
import { containersOf } from '../model/pods.ts';

/** The names of a Helm release's Jobs. */
export interface Declarations {
  revision: number;
  /** In the revision that is being deployed. */
  now: string[];
  before: string[];
}

/** A number or version on its own, or letters mixed with digits at the end. */
const VARYING_PART = /(^|[-.])v?\d+([-.]|$)|\d{6}|[-.](?=[a-z]*\d)[a-z0-9]{4,}$/;
const NUMBERS = /(?:[-.]v?\d+)(?:[-.]\d+)*$/;
/** A version of three numbers, a date, or a commit. */
const UNMISTAKABLE = /[-.](?:v?\d+(?:[-.]\d+){2,}|\d{8,}(?:[-.]\d+)*|(?=[a-f]*\d)[0-9a-f]{7,})$/;
const LAST_PART = /[-.][a-z0-9]{4,}$/;

/** Whether a name seems to carry a revision, a version, a date or a random part. */
export function seemsToVary(name: string): boolean {
  return VARYING_PART.test(name);
}

export function migrationNameOf(job: Job, declarations: Declarations | undefined): string {
  const name = nameOf(job);
  const stem = stemOf(job, declarations);
  const isSibling = (other: string): boolean => other !== name && (other === stem || sharedStem(name, other) === stem);
  return stem && !declarations?.now.some(isSibling) ? stem : name;
}

export function isRenameOf(name: string, former: string): boolean {
  return name !== former && sharedStem(name, former) !== undefined;
}

/** The names that this one takes the place of, and that Helm is about to delete. */
export function formerNames(name: string, { now, before }: Declarations): string[] {
  return before.filter((each) => !now.includes(each) && sharedStem(name, each));
}

function stemOf(job: Job, declarations: Declarations | undefined): string | undefined {
  const name = nameOf(job);
  const dashed = name.replaceAll('.', '-');
  const without = (endings: string[]): string | undefined => {
    const ending = endings.flatMap((each) => [`-v${each}`, `-${each}`]).find((each) => dashed.endsWith(each));
    return ending && name.slice(0, -ending.length);
  };
  const stem = without(versionsOf(job)) ?? (UNMISTAKABLE.test(name) ? name.replace(UNMISTAKABLE, '') : undefined);
  if (stem) return stem;
  // Where Helm's records cannot be read, a number is far more often a revision than a shard.
  if (!declarations) return owningRelease(job) ? name.replace(NUMBERS, '') : undefined;
  const [former] = formerNames(name, declarations);
  return without([String(declarations.revision)]) ?? (former && sharedStem(name, former));
}

/** As they would be spelt in a name. A bare small number is more likely a coincidence. */
function versionsOf(job: Job): string[] {
  const tags = (containersOf(job).containers ?? []).map(({ image }) => /:([^:/@]+)(@|$)/.exec(image ?? '')?.[1]);
  const chart = /-(v?\d+\.\d.*)$/.exec(labelOf(job, 'helm.sh/chart') ?? '')?.[1];
  return [...tags, chart, labelOf(job, 'app.kubernetes.io/version')]
    .filter((version) => version !== undefined)
    .filter((version) => version.length > 2 && /\d/.test(version))
    .flatMap((version) => ['-', ''].map((joint) => version.toLowerCase().replace(/[^a-z0-9]/g, joint)));
}

/** What two names have in common, if each ends in numbers, or in a last part of the same length. */
function sharedStem(a: string, b: string): string | undefined {
  const ending = [NUMBERS, LAST_PART].find(
    (each) => each.test(a) && each.test(b) && a.replace(each, '') === b.replace(each, ''),
  );
  return ending && (ending === NUMBERS || a.length === b.length) ? a.replace(ending, '') : undefined;
}
