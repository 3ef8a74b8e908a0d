// An update is the old Job with the installer's changes. A replacement must be what the manifest alone would give.

import * as v from 'valibot';
import { type JsonObject, objectsIn, readJson } from '../../basics/wire.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { defaultPullPolicy } from '../content/defaults.ts';
import { lastApplied, withSpec } from '../model/job.ts';
import { installerEntries, manifestStates } from '../model/requester.ts';

const MAX_INT_32 = 2 ** 31 - 1;

/** Fields of the spec whose default depends on another field. */
const DEPENDENT_DEFAULTS: Record<string, (spec: Job['spec']) => unknown> = {
  podReplacementPolicy: ({ podFailurePolicy }) => (podFailurePolicy ? 'Failed' : 'TerminatingOrFailed'),
  backoffLimit: ({ backoffLimitPerIndex }) => (typeof backoffLimitPerIndex === 'number' ? MAX_INT_32 : 6),
};

/** `recorded` is the manifest in a Helm record. A client-side `kubectl apply` brings its own. */
export function afresh(job: Job, old: Job, recorded: Job | undefined): Job {
  const manifest = recorded ?? appliedManifest(job, old);
  if (manifest) return { ...job, spec: manifest.spec };
  return withoutInheritedDefaults(withoutInheritedPause(job, old), old);
}

/** The manifest of a client-side `kubectl apply`, if this write brings a new one. */
export function appliedManifest(job: Job, old: Job): Job | undefined {
  const schema = v.custom<Job>((value) => v.is(JOBS.schema, value));
  return lastApplied(job) === lastApplied(old) ? undefined : readJson(schema, lastApplied(job));
}

function withoutInheritedDefaults(job: Job, old: Job): Job {
  const stale = Object.entries(DEPENDENT_DEFAULTS).filter(
    ([field, defaultOf]) =>
      job.spec[field] === defaultOf(old.spec) &&
      job.spec[field] === old.spec[field] &&
      manifestStates(job, field) !== 'yes',
  );
  const { template } = job.spec;
  const renewed = (list: 'containers' | 'initContainers'): JsonObject => {
    const before = objectsIn(old.spec.template.spec?.[list]);
    const containers = objectsIn(template.spec?.[list]).map((container) => {
      const { image, imagePullPolicy } = before.find(({ name }) => name === container.name) ?? {};
      const isDefault = imagePullPolicy === defaultPullPolicy(image) && imagePullPolicy === container.imagePullPolicy;
      const isStale = isDefault && !appliesPullPolicy(job, list, container.name);
      return isStale ? { ...container, imagePullPolicy: defaultPullPolicy(container.image) } : container;
    });
    return containers.length > 0 ? { [list]: containers } : {};
  };
  return withSpec(job, {
    ...Object.fromEntries(stale.map(([field, defaultOf]) => [field, defaultOf(job.spec)])),
    template: { ...template, spec: { ...template.spec, ...renewed('containers'), ...renewed('initContainers') } },
  });
}

function appliesPullPolicy(job: Job, list: string, name: unknown): boolean {
  const path = ['f:spec', 'f:template', 'f:spec', `f:${list}`, `k:${JSON.stringify({ name })}`, 'f:imagePullPolicy'];
  return installerEntries(job).some(
    ({ operation, fieldsV1 }) =>
      operation === 'Apply' && path.reduce<unknown>((fields, key) => objectsIn([fields])[0]?.[key], fieldsV1),
  );
}

/** A pause that a person, a controller or another webhook put on the old Job must not keep the new one from running. */
function withoutInheritedPause(job: Job, old: Job): Job {
  const isInherited = (field: string): boolean =>
    job.spec[field] === old.spec[field] && manifestStates(job, field) === 'no';
  // A zero that a webhook wrote at creation belongs to the installer in `managedFields`, so `maybe` is not enough.
  const isZeroInherited =
    job.spec.completions === 0 && old.spec.completions === 0 && manifestStates(job, 'completions') !== 'yes';
  return withSpec(job, {
    ...(job.spec.suspend && isInherited('suspend') && { suspend: false }),
    ...(job.spec.parallelism === 0 && isInherited('parallelism') && { parallelism: 1 }),
    ...(isZeroInherited && { completions: 1 }),
  });
}
