import * as v from 'valibot';
import type { AdmissionRequest } from '../../admission/request.ts';
import type { Context, Declaration, Rule } from '../../admission/rule.ts';
import { allow, refuse, unchecked, type Verdict } from '../../admission/verdict.ts';
import { causeOf } from '../../basics/errors.ts';
import { checked } from '../../basics/wire.ts';
import { groupOf } from '../../cluster/discovery.ts';
import { formatRef, metadataSchema, refOf } from '../../cluster/metadata.ts';
import { noteRefusal, reasonToKeep } from '../../handover/guard.ts';
import type { ObserverSettings } from '../releases/rule.ts';
import { forAgents } from './declaration.ts';

const deletedSchema = v.object({ apiVersion: v.string(), kind: v.string(), metadata: metadataSchema });

/** Keeps Fleet's agent from deleting an object with one release while another needs it. */
export function deletionRule(declaration: Declaration, settings: ObserverSettings): Rule {
  return {
    declaration: forAgents(declaration, settings.agentNamespaces),
    review: (request, context) => review(request, context, settings, declaration.failurePolicy === 'Fail'),
  };
}

async function review(
  request: AdmissionRequest,
  { cluster, mayWrite, log }: Context,
  settings: ObserverSettings,
  failsClosed: boolean,
): Promise<Verdict> {
  const live = checked(deletedSchema, request.oldObject, 'request.oldObject');
  const object = { group: groupOf(live.apiVersion), kind: live.kind, ...refOf(live) };
  const subject = `${object.kind} ${formatRef(object)}`;
  const failed = (cause: string): Verdict =>
    (failsClosed ? refuse : unchecked)(`could not check whether a release needs ${subject}: ${cause}`);
  if (!cluster) return failed('jobgate runs without a cluster');
  const user = request.userInfo?.username ?? '';
  const deletion = { object, live, user, notesNamespace: settings.namespace, now: Date.now() };
  try {
    const releases = await settings.inventory.releases(cluster);
    const reason = await reasonToKeep(cluster, deletion, releases);
    if (!reason) return allow('no release needs it');
    // A failure here must not let the deletion through, and the next sweep brings another try.
    if (mayWrite) {
      await noteRefusal(cluster, deletion, releases).catch((error: unknown) =>
        log.warn({ cause: causeOf(error) }, 'could not note the uninstall that is refused an object'),
      );
    }
    const message = `${subject} is kept, because ${reason}`;
    const about = { apiVersion: live.apiVersion, kind: live.kind, ...refOf(live), uid: live.metadata.uid };
    const event = { about, type: 'Normal' as const, reason: 'DeletionRefused', message };
    return { ...refuse(message), event: object.namespace ? event : undefined };
  } catch (error) {
    return failed(causeOf(error));
  }
}
