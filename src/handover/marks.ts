// The signs that an object came from another release. They are a stored format: see docs/reference.md.
import { annotationOf, formatRef, type KubeObject, type NamespacedRef } from '../cluster/metadata.ts';

/** Names the bundle that an object is reserved for. While jobgate is down, the agent cannot delete such an object. */
export const RESERVED_ANNOTATION = 'jobgate.io/held-for';
/** When an object was last handed over. The same holds for it, since a revert during that outage would go unseen. */
export const HANDED_OVER_ANNOTATION = 'jobgate.io/handed-over';

export function isReservedFor(live: KubeObject, bundle: NamespacedRef | undefined): boolean {
  return bundle !== undefined && annotationOf(live, RESERVED_ANNOTATION) === formatRef(bundle);
}

/** NaN if it never was. */
export function handedOverAt(live: KubeObject): number {
  return Date.parse(annotationOf(live, HANDED_OVER_ANNOTATION) ?? '');
}
