// An Event shows on the Job as it is stored, and on its Migration.
import type { Notice } from '../../cluster/events.ts';
import { JOBS } from '../../cluster/kinds.ts';
import { type KubeObject, type NamespacedRef, nameOf } from '../../cluster/metadata.ts';
import { MIGRATION_RESOURCES } from '../model/migration.ts';

function aboutMigration(
  migration: NamespacedRef,
  job: { name: string; uid?: string | null } | undefined,
): Pick<Notice, 'about' | 'alsoAbout'> {
  const { apiVersion } = MIGRATION_RESOURCES;
  const record = { apiVersion, kind: 'Migration', ...migration, resource: MIGRATION_RESOURCES };
  if (!job) return { about: record };
  const { namespace } = migration;
  const about = { apiVersion: JOBS.apiVersion, kind: 'Job', namespace, name: job.name, uid: job.uid, resource: JOBS };
  return { about, alsoAbout: record };
}

/** Something that people are told of, on the Migration and on the Job if one is given. */
export interface Deed extends Pick<Notice, 'type' | 'reason' | 'message'> {
  job?: KubeObject;
}

export function noticeOf(migration: NamespacedRef, { job, ...words }: Deed): Notice {
  return { ...aboutMigration(migration, job && { name: nameOf(job), uid: job.metadata.uid }), ...words };
}
