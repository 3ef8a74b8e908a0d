// A cluster that drops `spec.managedBy` would run a declared Job, and one without the CRD could never run it.

import * as v from 'valibot';
import { apiPath } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, type Job } from '../../cluster/kinds.ts';
import { shared } from '../../cluster/lookup.ts';
import { refOf } from '../../cluster/metadata.ts';
import { MANAGER } from '../keys.ts';
import { isManaged } from '../model/declared.ts';
import { bare, withSpec } from '../model/job.ts';
import { MIGRATION_RESOURCES } from '../model/migration.ts';
import type { Review } from './write.ts';

const apiSchema = v.object({ resources: v.array(v.unknown()) });
const supported = new WeakSet<object>();

/** Why this cluster cannot have declared Jobs. Once it has shown that it can, it is not asked again. */
export async function obstacleTo(job: Job, review: Review): Promise<string | undefined> {
  const { cluster, settings, mode, isTrusted } = review;
  if (!cluster || mode !== 'enforce') return undefined;
  if (!(await settings.canRun?.(refOf(job).namespace, review)))
    return 'jobgate lacks a permission to run it. See: jobgate audit';
  if (!isTrusted || supported.has(settings)) return undefined;
  const probe = bare(withSpec(job, { managedBy: MANAGER }));
  const [definition, stored] = await shared(cluster, 'support', () =>
    Promise.all([
      cluster.getPath(apiPath(MIGRATION_RESOURCES.apiVersion), apiSchema).catch(ignoreStatus(404)),
      // A Job that is refused shows nothing, and its own write is about to be refused too.
      cluster
        .create(
          JOBS,
          { ...probe, metadata: { ...probe.metadata, name: undefined, generateName: 'jobgate-probe-' } },
          { dryRun: true },
        )
        .catch(ignoreStatus(400, 403, 422)),
    ]),
  );
  if (!definition) return "the Migration resource is not installed; jobgate's chart installs it";
  if (stored && !isManaged(stored))
    return 'the API server drops spec.managedBy, which needs Kubernetes 1.32 and the feature gate JobManagedBy';
  if (stored) supported.add(settings);
  return undefined;
}
