// Shared by the background worker and `jobgate retire`, which differ only in whose credentials they use.
import type { Cluster } from '../cluster/client.ts';
import { discover, type Served } from '../cluster/discovery.ts';
import { SECRETS } from '../cluster/kinds.ts';
import { formatRef, type Ref } from '../cluster/metadata.ts';
import { inUninstallOrder } from '../helm/order.ts';
import { readHistory } from '../helm/records.ts';
import { type Fate, fateOf, isShared, type Objection, objectionTo, type Succession } from './decide.ts';
import type { Declared, Release } from './release.ts';

export interface Step {
  object: Declared;
  served: Served;
  fate: Fate;
}

export interface Credentials {
  /** Reads release records. */
  reader: Cluster;
  /** Reads and deletes the release's objects, and deletes its records. No stronger identity is ever tried. */
  actor: Cluster;
}

export function describe({ object, served }: Step): string {
  return `${object.kind} ${formatRef(locate(object, served))}`;
}

function locate({ namespace, name }: Declared, { namespaced }: Served): Ref {
  return namespaced ? { namespace, name } : { name };
}

/** Reads only. Throws if any object cannot be looked up, so that a retirement is never begun half-blind. */
export async function planRetirement(actor: Cluster, succession: Succession): Promise<Step[] | Objection> {
  const objection = objectionTo(succession);
  if (objection) return objection;
  const { old, successor } = succession;
  const kinds = new Map<string, Served>();
  const steps = new Map<string, Step>();
  for (const object of inUninstallOrder(old.objects)) {
    const type = `${object.group}/${object.kind}`;
    const served = kinds.get(type) ?? (await discover(actor, object.apiVersion, object.kind));
    kinds.set(type, served);
    const ref = locate(object, served);
    const key = `${type} ${formatRef(ref)}`;
    // An object may be listed twice, and then the entry that spares it counts.
    if (steps.has(key) && !object.hasResourcePolicy) continue;
    const live = await actor.get(served.kind, ref);
    steps.set(key, { object, served, fate: fateOf(object, served.namespaced, live, succession) });
  }
  const planned = [...steps.values()];
  if (old.hasDeleteHooks && !planned.some(({ object, served }) => isShared(object, served.namespaced, successor))) {
    return {
      because: 'it has delete hooks and shares nothing with its successor, so Fleet uninstalls it',
      mayPass: false,
    };
  }
  return planned;
}

/**
 * Deletes the planned objects, then the records. Until the last record is gone the work can be resumed, and
 * after that Fleet's sweep finds nothing to uninstall. Stops with an error as soon as either release changes.
 */
export async function retire({ reader, actor }: Credentials, succession: Succession, steps: Step[]): Promise<void> {
  const { old, successor } = succession;
  const confirm = (): Promise<unknown> =>
    Promise.all([old, successor].map((release) => confirmUnchanged(reader, release)));
  for (const { object, served } of steps.filter(({ fate }) => fate.action === 'delete')) {
    await confirm();
    const live = await actor.get(served.kind, locate(object, served));
    if (!live || fateOf(object, served.namespaced, live, succession).action !== 'delete') continue;
    // Adoption keeps an object's UID, so only its version shows that it still is the old release's.
    await actor.delete(served.kind, live, { ifUnchanged: true });
  }
  await confirm();
  for (const { secret } of old.history.toReversed()) await actor.delete(SECRETS, secret, { ifUnchanged: true });
}

async function confirmUnchanged(reader: Cluster, { ref, newest }: Release): Promise<void> {
  const [current] = await readHistory(reader, ref);
  if (current?.uid !== newest.uid || current.status !== newest.status) {
    throw new Error(`release ${formatRef(ref)} changed during the retirement`);
  }
}
