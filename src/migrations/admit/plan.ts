// What a replacement would be, and what would come of it. It reads objects by name, and lists nothing.
import type { Cluster } from '../../cluster/client.ts';
import { pick } from '../../cluster/edit.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { ifKnown, look, readNamespace } from '../../cluster/lookup.ts';
import { labelOf, type NamespacedRef, parseRef, refOf, uidOf } from '../../cluster/metadata.ts';
import { isPending } from '../../helm/records.ts';
import { readFailingSince, readRevisionFrom } from '../../helm/revision.ts';
import { addedPaths, changedPaths } from '../content/changes.ts';
import { IMMUTABLE_FIELDS } from '../content/hash.ts';
import { changedInputs } from '../content/inputs.ts';
import { ledgerOf } from '../decide/ledger.ts';
import { questionFor } from '../decide/question.ts';
import { type Answer, type Question, whyRun } from '../decide/why.ts';
import { readInputs } from '../io/inputs.ts';
import { HASH_LABEL, MIGRATION_NAME_LABEL } from '../keys.ts';
import { declare, idOf, manifestOf } from '../model/declared.ts';
import { endOfJob, withSpec } from '../model/job.ts';
import { MIGRATION_RESOURCES } from '../model/migration.ts';
import { policyOf } from '../model/policy.ts';
import { installerEntries } from '../model/requester.ts';
import { entryShownBy, manifestIn, storedLedger } from '../model/snapshot.ts';
import { migrationNameOf } from '../recognise/naming.ts';
import { afresh } from './afresh.ts';
import { type AdmissionSettings, isWhole, type Write } from './write.ts';

/** They are no part of the content, but to change one is how people mend a run that reached it. */
const LIMITS = ['activeDeadlineSeconds', 'backoffLimit'];

export interface Replacement {
  migration: NamespacedRef;
  /** The declared Job that takes the name. */
  job: Job;
  /** What the leader is expected to make of it. */
  answer: Answer;
  changes: string[];
  /** Fields of the new Job that its manifest may not have. */
  leftovers: string[];
  warnings: string[];
}

export async function planReplacement(
  cluster: Cluster,
  write: Write,
  old: Job,
  changes: string[],
  settings: AdmissionSettings,
): Promise<Replacement> {
  const { ref, requester } = write;
  const name = labelOf(old, MIGRATION_NAME_LABEL) ?? migrationNameOf(old, undefined);
  const [migration, namespace] = await Promise.all([
    cluster.get(MIGRATION_RESOURCES, { ...ref, name }),
    readNamespace(cluster, ref.namespace),
  ]);
  const { observed } = storedLedger(migration);
  const policy = policyOf(write.job, namespace, settings.defaults);
  const release = settings.readsSecrets ? parseRef(observed.release) : undefined;
  const [helm, inputs] = await Promise.all([
    look(release ? readRevisionFrom(cluster, release, observed.revision ?? 1) : Promise.resolve(undefined)),
    readInputs(cluster, write.job, policy, settings, observed),
  ]);

  const isInstallersPatch =
    !requester.isServerSideApply && installerEntries(old).some(({ manager }) => manager === requester.client);
  const recorded =
    isInstallersPatch && isPending(ifKnown(helm)?.status) ? manifestIn({ helm, ref }, ref.name) : undefined;
  const manifest =
    changes.length > 0 ? afresh(write.job, old, recorded) : withSpec(write.job, pick(old.spec, IMMUTABLE_FIELDS));
  const declaration = { requester: requester.username };
  const declared = declare(
    manifestOf(manifest),
    name,
    declaration,
    changes.length > 0 ? undefined : labelOf(old, HASH_LABEL),
  );
  const job = {
    ...declared,
    metadata: { ...declared.metadata, uid: uidOf(old), managedFields: write.job.metadata.managedFields },
  };

  // The runs are not read, so their results are as the Migration and the live Job show them.
  const snapshot = {
    ...settings,
    ref,
    now: Date.now(),
    policy,
    migration,
    helm,
    declared: [old],
    runs: [],
    pods: [],
    inputs: new Map([[uidOf(old), inputs]]),
  };
  const ledger = observed.jobs?.includes(idOf(old)) ? storedLedger(migration) : ledgerOf(snapshot, [old]);
  const asked = questionFor(job, snapshot, ledger);
  const hasNewLimits = LIMITS.some((field) => write.job.spec[field] !== old.spec[field]);
  const isRetry = (isWhole(write.job, old) || hasNewLimits) && endOfJob(old)?.result === 'Failed';
  const shown = changes.length > 0 || isRetry ? undefined : entryShownBy(ledger.history, old);
  const isAwaited = changes.length === 0 && !isRetry && !shown;
  const answer: Answer = isAwaited
    ? { do: 'pass', because: 'its run has yet to start' }
    : whyRun({ ...asked, shown, request: undefined, isDeployed: true, isStuck: () => false });
  return {
    migration: { ...ref, name },
    job,
    answer,
    changes: [...changes, ...changedInputs(asked.history[0]?.inputs, inputs.digests)],
    leftovers: isInstallersPatch && !recorded ? await readLeftovers(cluster, write.job, old, asked) : [],
    warnings: [...policy.warnings, ...inputs.problems],
  };
}

/**
 * Client-side, Helm patches from its last deployed revision, so it never removes what a failed one added. Only its
 * record says whether the chart still has those fields.
 */
async function readLeftovers(cluster: Cluster, job: Job, old: Job, { history, policy }: Question): Promise<string[]> {
  const since = await readFailingSince(cluster, old);
  if (since === undefined) return [];
  const runs = history.filter(({ startedAt }) => startedAt);
  // Times are whole seconds, so the first run may seem no older than the upgrade after it.
  const name = (runs.find(({ createdAt }) => Date.parse(createdAt ?? '') < since) ?? runs.at(-1))?.job;
  const deployed = name && (await cluster.get(JOBS, { ...refOf(old), name }));
  if (!deployed) return [];
  const untouched = (path: string): boolean => !changedPaths(old, job).some((each) => each.startsWith(path));
  return addedPaths(deployed, old, policy.ignore).filter(untouched);
}
