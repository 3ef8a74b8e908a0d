/** What jobgate's own permissions let it promise. */
export interface Abilities {
  /** Whether the worker could release a Job in this namespace, or in every one. One that it could not must never be held. */
  canRelease(namespace?: string): Promise<boolean>;
}
