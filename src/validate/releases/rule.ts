import type { Logger } from 'pino';
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Rule } from '../../admission/rule.ts';
import { allow, refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { sparedNamespaces } from '../../admission/webhooks.ts';
import { causeOf } from '../../basics/errors.ts';
import { checked } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { SECRETS } from '../../cluster/kinds.ts';
import { formatRef, labelOf, refOf } from '../../cluster/metadata.ts';
import { bundleOf } from '../../fleet/bundle.ts';
import type { Inventory } from '../../fleet/inventory.ts';
import { type Note, storeNote } from '../../handover/notes.ts';
import { decideNote } from '../../handover/sighting.ts';
import { findStranger, type Stranger } from '../../handover/strangers.ts';
import { RECORD_TYPE, readPayload } from '../../helm/payload.ts';
import { type ReleaseRecord, recordOf, SETTLED_STATUSES } from '../../helm/records.ts';
import { OBSERVED_STATUSES, RELEASE_OBSERVER } from './declaration.ts';

export interface ObserverSettings {
  namespace: string;
  agentNamespaces: string[];
  inventory: Inventory;
}

/** Notes what it sees, and leaves the work to the leader. It refuses only an install that endangers a stranger. */
export function releaseObserverRule(settings: ObserverSettings): Rule {
  return { declaration: RELEASE_OBSERVER, review: (request, context) => review(request, context, settings) };
}

async function review(request: AdmissionRequest, context: Context, settings: ObserverSettings): Promise<Verdict> {
  const secret = checked(SECRETS.schema, request.object, 'request.object');
  const old = request.oldObject ? checked(SECRETS.schema, request.oldObject, 'request.oldObject') : undefined;
  const record = secret.type === RECORD_TYPE ? recordOf(secret) : undefined;
  if (!record || !OBSERVED_STATUSES.includes(record.status)) return allow('it is not a current release record');
  const { cluster, mode, isTrusted, log } = context;
  if (request.dryRun) return allow('it is a dry run');
  const release = formatRef(record.release);
  const failOpen = (cause: string): Verdict => unchecked(`release ${release} will retire no earlier one: ${cause}`);
  if (!cluster) return failOpen('jobgate runs without a cluster');
  if (!isTrusted) return failOpen("this review came with neither jobgate's token nor a client certificate");

  try {
    const payload = await readPayload(secret);
    const bundle = bundleOf(payload);
    const writer = request.userInfo?.username ?? '';
    const previousStatus = old && labelOf(old, 'status');
    const note = decideNote({ record, previousStatus, bundle, writer }, settings.agentNamespaces);
    if (typeof note === 'string') return allow(note);
    const afterwards = (unhurried: Cluster): Promise<void> => reportSiblings(unhurried, note, settings.inventory, log);
    if (mode === 'warn') {
      const verdict = allow(`release ${release} belongs to a bundle`);
      return record.status === 'deployed' ? { ...verdict, afterwards } : verdict;
    }
    await storeNote(cluster, settings.namespace, note);
    const isStart = note.kind === 'handover' && !old;
    const stranger =
      isStart && (await findStranger(cluster, settings.inventory, note, payload, sparedNamespaces(settings.namespace)));
    return stranger ? refuse(refusal(note, stranger)) : verdictFor(note, record);
  } catch (error) {
    return failOpen(causeOf(error));
  }
}

function refusal({ bundle, release }: Note, { object, wouldBe }: Stranger): string {
  const annotations = `meta.helm.sh/release-name=${release.name} and meta.helm.sh/release-namespace=${release.namespace}`;
  if (wouldBe === 'replaced') {
    return (
      `release ${formatRef(release)} would delete ${object} to create it again as an install hook. ` +
      `To keep it, make it an ordinary object of the chart and annotate it with ${annotations}. ` +
      'Otherwise delete it, and Fleet retries by itself'
    );
  }
  const objection =
    wouldBe === 'unguarded'
      ? 'is in a namespace that jobgate cannot guard'
      : `does not belong to bundle ${bundle.name}`;
  return (
    `release ${formatRef(release)} would take over ${object}, which ${objection}. ` +
    `If it should, annotate it with ${annotations}, and Fleet retries by itself`
  );
}

function verdictFor({ kind, bundle, release, writer }: Note, { secret, status }: ReleaseRecord): Verdict {
  const subject = `release ${formatRef(release)}`;
  // Of the writes of one deployment, only the last draws a warning.
  if (kind !== 'claim' || !SETTLED_STATUSES.includes(status)) {
    return { outcome: 'noted', reason: `${subject} of bundle ${formatRef(bundle)} is ${status}` };
  }
  const reason = `${subject} claims bundle ${formatRef(bundle)}, but ${writer} is not Fleet's agent, so nothing is retired`;
  const about = { apiVersion: 'v1', kind: 'Secret', ...refOf(secret) };
  return {
    outcome: 'noted',
    reason,
    warnings: [reason],
    event: { about, type: 'Warning', reason: 'ReleaseClaimIgnored', message: reason },
  };
}

async function reportSiblings(cluster: Cluster, note: Note, inventory: Inventory, log: Logger): Promise<void> {
  const others = (await inventory.siblings(cluster, note.bundle, note.release)).map(({ record }) =>
    formatRef(record.release),
  );
  if (others.length === 0) return;
  const facts = { bundle: formatRef(note.bundle), release: formatRef(note.release), others, writer: note.writer };
  log.warn(facts, 'warn mode, so nothing is retired: the bundle has more than one release');
}
