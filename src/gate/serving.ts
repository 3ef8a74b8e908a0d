// Which versions never wait: the one that serves, and the older ones that a rollback may return to.
import { groupBy } from '../basics/groups.ts';
import { linksOf, type Subject } from './decide.ts';
import { isLasting, type Version } from './pods.ts';

/** A Deployment keeps ten ReplicaSets by default, and an older one is made anew. */
const MAX_PER_NAMESPACE = 2000;

export interface Clearance {
  /** When it was cleared, which orders a workload's versions. */
  at: string;
  workload?: string;
  marks?: string[];
  links?: string[];
  /** It was found running, and nothing has shown yet that its content succeeded. */
  isUnproven?: boolean;
}

/** By template. */
export type Clearances = Map<string, Clearance>;

/** The clearances as the running pods show them, before any version is judged. */
export function withServing(stored: Clearances, versions: Version[], now: number): Clearances {
  const running = versions.filter((version) => version.running.length > 0 && isLasting(version.first));
  const byWorkload = groupBy(running, ({ workload }) => workload);
  const cleared: Clearances = new Map(stored);
  for (const [workload, all] of byWorkload) {
    // A pod that slipped through an outage beside a cleared version clears nothing.
    const known = all.filter(({ template }) => stored.has(template));
    const found = { at: new Date(now).toISOString(), isUnproven: true };
    for (const { template, marks } of known.length > 0 ? known : [all[0]])
      cleared.set(template, { ...(stored.get(template) ?? found), workload, marks });
  }
  for (const [template, { at, workload = '', isUnproven }] of cleared) {
    const others = byWorkload.get(workload) ?? [];
    if (others.length === 0 || others.some((each) => each.template === template)) continue;
    // An older version runs and this one does not, so it was rolled back from. To deploy it again is to wait again.
    const isRolledBack = others.some((each) => (cleared.get(each.template)?.at ?? at) < at);
    if (isRolledBack || isUnproven) cleared.delete(template);
  }
  return cleared;
}

/** With the versions whose content has succeeded. The oldest that are not in use make room. */
export function withProven(
  cleared: Clearances,
  proven: Version[],
  versions: Version[],
  subjects: Subject[],
  now: number,
): Clearances {
  const result: Clearances = new Map(cleared);
  for (const version of proven) {
    const { template, workload, marks, first } = version;
    const links = linksOf(version, subjects);
    if (isLasting(first))
      result.set(template, {
        at: cleared.get(template)?.at ?? new Date(now + 1).toISOString(),
        workload,
        marks,
        links,
      });
  }
  const inUse = new Set(versions.map(({ template }) => template));
  const unused = [...result]
    .filter(([template]) => !inUse.has(template))
    .sort(([, a], [, b]) => a.at.localeCompare(b.at));
  for (const [template] of unused.slice(0, Math.max(0, result.size - MAX_PER_NAMESPACE))) result.delete(template);
  return result;
}

/** The version that a workload was last let start. One that slipped through says less than that. */
export function predecessorOf(workload: string, cleared: Clearances): Partial<Pick<Version, 'follows' | 'links'>> {
  const own = [...cleared.values()].filter((each) => each.workload === workload);
  own.sort((a, b) => a.at.localeCompare(b.at));
  const last = own.findLast(({ isUnproven }) => !isUnproven) ?? own.at(-1);
  return last?.marks ? { follows: last.marks, links: last.links } : {};
}

/** A pod that slipped through an outage has no note of the version before it, so that is looked up. */
export function withPredecessors(versions: Version[], stored: Clearances): Version[] {
  const proven = new Map([...stored].filter(([, { isUnproven }]) => !isUnproven));
  return versions.map((version) =>
    version.follows.length > 0 || proven.has(version.template)
      ? version
      : { ...version, ...predecessorOf(version.workload, proven) },
  );
}
