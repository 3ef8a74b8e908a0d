// An adopting install patches client-side. To the API server that is another manager than the same agent applying
// server-side, so the two conflict, and neither removes a field that the other has written.
import { isDeepStrictEqual } from 'node:util';
import { isJsonObject, type JsonObject } from '../basics/wire.ts';
import type { KubeObject, ManagedFieldsEntry } from '../cluster/metadata.ts';

const OWNER_FIELD = ['f:metadata', 'f:annotations', 'f:meta.helm.sh/release-name'];

/** The name under which Helm writes this object. It is that of the agent's program. */
export function helmManagerOf({ metadata }: KubeObject): string | undefined {
  const wroteOwner = ({ fieldsV1 }: ManagedFieldsEntry): boolean =>
    OWNER_FIELD.reduce<unknown>((node, key) => (isJsonObject(node) ? node[key] : undefined), fieldsV1) !== undefined;
  return metadata.managedFields?.findLast(wroteOwner)?.manager ?? undefined;
}

/** The object's `managedFields` with all that Helm wrote counted as applied, or nothing if it already is. */
export function withHelmFieldsApplied(object: KubeObject): ManagedFieldsEntry[] | undefined {
  const manager = helmManagerOf(object);
  const entries = object.metadata.managedFields ?? [];
  const own = entries.filter((entry) => entry.manager === manager && !entry.subresource);
  const latest = own.findLast(({ operation }) => operation === 'Update');
  if (!manager || !latest) return undefined;
  // Fields are named in terms of one API version, so those of another cannot be carried over.
  const fieldsV1 = own
    .filter((entry) => versionOf(entry) === versionOf(latest))
    .reduce<JsonObject>((all, entry) => union(all, entry.fieldsV1 ?? {}), {});
  return [...entries.filter((entry) => !own.includes(entry)), { ...latest, operation: 'Apply', fieldsV1 }];
}

function versionOf(entry: ManagedFieldsEntry): unknown {
  return 'apiVersion' in entry ? entry.apiVersion : undefined;
}

/** An empty node owns the field itself. Beside children, that is spelt with a dot. */
function union(a: JsonObject, b: JsonObject): JsonObject {
  const result = { ...a };
  for (const [key, theirs] of Object.entries(b)) {
    const ours = result[key];
    if (!isJsonObject(ours) || !isJsonObject(theirs) || isDeepStrictEqual(ours, theirs)) result[key] = theirs;
    else result[key] = union(withSelf(ours), withSelf(theirs));
  }
  return result;
}

function withSelf(node: JsonObject): JsonObject {
  return Object.keys(node).length === 0 ? { '.': {} } : node;
}
