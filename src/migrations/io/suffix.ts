// The writes that are particular to `suffix`, under which each content has a Job of its own.
import { JOBS } from '../../cluster/kinds.ts';
import { withoutInheritedPause } from '../decide/inheritance.ts';
import { manifestOf, marked, withRequest } from '../model/codec.ts';
import { type Adapter, RERUN_MANAGER } from './writes.ts';

export const SUFFIX: Adapter = {
  askAgain(cluster, { job, hash }, request, dryRun) {
    const manifest = marked(manifestOf(withoutInheritedPause(job, job)), { hash });
    return cluster.create(JOBS, withRequest(manifest, request), { dryRun, fieldManager: RERUN_MANAGER });
  },
};
