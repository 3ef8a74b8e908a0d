import { ignoreStatus } from '../../cluster/errors.ts';
import { formatRef } from '../../cluster/metadata.ts';
import { localDeployment } from '../../fleet/deployments.ts';
import { requestedRelease } from '../../fleet/names.ts';
import { owningRelease, type ReleaseRecord, readRecords } from '../../helm/records.ts';
import { reserve } from '../adoption.ts';
import { openHandover } from '../bundle-deployment.ts';
import { describe, type Located, locate, locateExisting } from '../locate.ts';
import { type Need, type Subject, whoNeeds } from '../needs.ts';
import { mayKeep } from '../notes.ts';
import { isStanding, mayHoldData, type Release, readRelease, UNINSTALLING } from '../release.ts';
import { deleteRecords, leftBy, planRetirement, retire } from '../retirement.ts';
import { spare } from '../spared.ts';
import { HOOKS_MS, PATIENCE_MS, RETURN_MS } from '../timing.ts';
import { holdingData } from '../volumes.ts';
import { noteSettlement, type Progress, type Task, tell, tellFailure, tellRetired } from './task.ts';

/**
 * Ends an uninstall that Helm cannot, because jobgate refuses it an object. Left as it is, it would stop each of
 * Fleet's sweeps, and Fleet could not install that release again.
 */
export async function finishUninstall(task: Task, newest?: ReleaseRecord): Promise<Progress> {
  if (newest?.status !== UNINSTALLING) return 'done';
  if (task.ageMs < PATIENCE_MS) return 'waiting';
  try {
    return await finish(task);
  } catch (error) {
    if (tellFailure(task, newest, task.note.release, error)) throw error;
    return 'done';
  }
}

async function finish(task: Task): Promise<Progress> {
  const { note, reader, actor } = task;
  const listed = await readRelease(reader, note.release);
  if (listed?.newest.status !== UNINSTALLING) return 'done';
  const remaining = await locateExisting(actor, listed.objects);
  const old = { ...listed, objects: remaining.map(({ object }) => object) };

  const deployment = await localDeployment(reader, note.bundle);
  const wanted = deployment && openHandover(deployment) && requestedRelease(deployment);
  if (wanted && formatRef(wanted) === formatRef(old.ref)) {
    // Once its hooks have ended, Helm writes the record again, over that of any new install.
    if (!note.refused && task.ageMs < HOOKS_MS) return 'waiting';
    await reserve(actor, remaining, note.bundle, [old.ref]);
    await noteSettlement(task, old, old);
    await spare(task, old, remaining);
    await deleteRecords(actor, old);
    const message = `release ${formatRef(old.ref)} is wanted again, so its uninstall is called off and its objects stay`;
    tell(task, old.newest, 'release_left', message);
    return 'done';
  }

  const keepers = await keepersOf(task, remaining);
  const [first] = keepers;
  if (!first) {
    if (!note.refused || task.ageMs < RETURN_MS) return 'waiting';
    // Until the wanted release has a record, it may declare anything.
    const [record] = wanted ? await readRecords(reader, wanted) : [];
    return wanted && !(record && isStanding(record.status)) ? 'waiting' : leaveData(task, old, remaining);
  }
  const heirs = keepers.map(({ release }) => release.ref);
  for (const { release, objects } of keepers) {
    // Helm may still be deleting, and once the old records are gone only the reservation leads to the keeper.
    const declared = objects.map(({ object }) => object);
    await reserve(actor, await locate(actor, declared), release.bundle ?? note.bundle, [old.ref, ...heirs]);
    await noteSettlement(task, release, old);
  }
  const successor = { ...first.release, objects: keepers.flatMap(({ release }) => release.objects) };
  const steps = await planRetirement(actor, { old, successor });
  if (!Array.isArray(steps)) return 'waiting';
  await spare(task, old, leftBy(steps), heirs);
  await retire(task, { old, successor }, steps);
  tellRetired(task, successor.newest, old.ref, steps);
  return 'done';
}

/** No release has come for what the uninstall was refused, so it ends. What holds data stays for the bundle's return. */
async function leaveData(task: Task, old: Release, remaining: Located[]): Promise<Progress> {
  const { note, actor, now } = task;
  const bundle = { standing: [], isAnyUninstalling: true, deployedAt: [old.deployedAt] };
  const uninstalls = [{ release: old, hadFailed: note.hadFailed }];
  const needsOf = (located: Located): Need[] => whoNeeds(subjectOf(located), { now, bundle, uninstalls });
  const isHandedOver = (located: Located): boolean => needsOf(located).some(({ by }) => by === 'revert');
  const refused = remaining.filter((located) => needsOf(located).length > 0);
  if (refused.length === 0) return 'waiting';
  // An account that may not list claims cannot tell what owns one.
  const data = await holdingData(actor, refused).catch(ignoreStatus(403));
  const kept = data ?? refused.filter(({ object }) => mayHoldData(object));
  if (kept.some(isHandedOver)) {
    await reserve(actor, kept.filter(isHandedOver), note.bundle, [old.ref]);
    await noteSettlement(task, old, old);
  }
  // Helm has run the hooks that it would before a deletion, so they are no reason to leave the release to Fleet.
  const succession = {
    old: { ...old, hasDeleteHooks: false },
    successor: { ...old, objects: kept.map(({ object }) => object) },
  };
  const steps = await planRetirement(actor, succession);
  if (!Array.isArray(steps)) return 'waiting';
  await spare(task, old, leftBy(steps));
  await retire(task, succession, steps);
  if (kept.length === 0) tellRetired(task, old.newest, old.ref, steps);
  else {
    const left = `${kept.map(describe).join(', ')}, which it did not create`;
    tell(task, old.newest, 'release_left', `release ${formatRef(old.ref)} is uninstalled, and leaves ${left}`);
  }
  return 'done';
}

/** The releases that need some of these objects, latest first: those of this bundle, and of any that adopted one. */
async function keepersOf(task: Task, objects: Located[]): Promise<{ release: Release; objects: Located[] }[]> {
  const { note, reader, inventory, namespace, now } = task;
  const owners = objects.flatMap(({ live }) => (live && owningRelease(live)) ?? []).map(formatRef);
  const releases = (await inventory.releases(reader)).sort((a, b) => b.deployedAt - a.deployedAt);
  const adopters = releases.filter(({ record }) => owners.includes(formatRef(record.release)));
  const bundles = [note.bundle, ...adopters.map(({ bundle }) => bundle)].map(formatRef);
  const keepers = [];
  for (const { bundle, record } of releases) {
    if (!bundles.includes(formatRef(bundle)) || !isStanding(record.status)) continue;
    const release = await readRelease(reader, record.release);
    if (!release) continue;
    const facts = { now, bundle: { standing: [release], isAnyUninstalling: true, deployedAt: [] } };
    const kept: Located[] = [];
    for (const located of objects) {
      const subject = subjectOf(located);
      const isNeeded = whoNeeds(subject, facts).some(({ by }) => by === 'release');
      if (isNeeded && (await mayKeep(reader, namespace, record, subject.object.namespace))) kept.push(located);
    }
    if (kept.length > 0) keepers.push({ release, objects: kept });
  }
  return keepers;
}

function subjectOf({ object, served, live = { metadata: {} } }: Located): Subject {
  return { object: served.namespaced ? object : { ...object, namespace: '' }, live };
}
