// What one write of a Job needs. The server and `jobgate check` both ask here, so a forecast cannot disagree with it.
import { FIELD_MANAGER } from '../../cluster/client.ts';
import type { Job } from '../../cluster/kinds.ts';
import { ifKnown } from '../../cluster/lookup.ts';
import { asOwnCreate, decode, isOverridden, marked } from '../model/codec.ts';
import { changedPaths } from '../model/content/changes.ts';
import { isMutableChange } from '../model/content/mutability.ts';
import { planCopy } from './copy.ts';
import { planCreate } from './create.ts';
import type { Plan } from './plans.ts';
import type { Policy } from './policy.ts';
import { planOrdinaryUpdate, planUpdate } from './update.ts';
import type { Facts, Write } from './write.ts';

export function plan(given: Write, facts: Facts): Plan {
  // Left alone, a Job that was renamed before would be created under its declared name, and would copy once more.
  const wasRenamed = given.recognition.movesStorage && !given.old && ifKnown(facts.lineage)?.jobs[0]?.isRenamed;
  const recognition = wasRenamed
    ? { is: 'migration' as const, handled: true, reason: 'it was renamed before' }
    : { ...given.recognition, movesStorage: false };
  const write = { ...given, recognition };
  const planned = planAtOnce(write, facts.policy);
  if (planned) return planned;
  if (write.old) return planUpdate(write, write.old, facts);
  return isCopy(write) ? planCopy(write, facts) : planCreate(write, facts);
}

/** Most writes need no facts. The policy is needed only where `dependsOnPolicy` says so. */
export function planAtOnce(write: Write, policy: Policy | undefined): Plan | undefined {
  const { job, old, requester, recognition } = write;
  if (old && requester.fieldManager === FIELD_MANAGER) return { do: 'pass', why: 'own write' };
  // Anyone can set that mark, but it only gets them the Job as they wrote it, as the opt-out label would.
  const own = old ? undefined : asOwnCreate(job);
  if (own) return { do: 'pass', why: 'own write', job: signed(own, requester.username) };
  if (isCopy(write) || (recognition.movesStorage && !old)) return undefined;
  // A hold must be imposed again whatever the policy has become.
  const isCovered = policy?.jobs === 'All' || (old !== undefined && isOverridden(old));
  if (!recognition.handled && !(recognition.is === 'unmarked' && isCovered)) {
    const isImmutable = old && changedPaths(old, job).length > 0 && !isMutableChange(old, job);
    return { do: 'pass', why: isImmutable ? 'not handled, and immutable' : 'not handled' };
  }
  return old && planOrdinaryUpdate(write, old);
}

/** Whether `jobs: All` would change what the write needs. It would not for an unchanged stranger. */
export function dependsOnPolicy({ job, old, recognition }: Write): boolean {
  return recognition.is === 'unmarked' && (!old || decode(old).hash !== '' || changedPaths(old, job).length > 0);
}

/** A renamed Job that is created again comes from a backup. */
export function isCopy({ job, old }: Write): boolean {
  return !old && decode(job).isRenamed;
}

function signed(job: Job, requester: string | undefined): Job {
  return marked(job, { origin: { requester, ...decode(job).origin } });
}
