// Carries out what `nextActions` asks for.
import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { JOBS, PODS } from '../../cluster/kinds.ts';
import type { Action } from '../decide/circumstances.ts';
import type { Step } from '../decide/skip.ts';
import { ended, held, marked, unheld } from '../model/codec.ts';
import { readPodsOf } from './observe.ts';
import { orphan, REPLACE } from './replace.ts';
import { annotate, createFor, remove, rewrite, swap } from './writes.ts';

/** Bounds the wait for the garbage collector to free an orphaned Job's name. */
const ORPHANING_MS = 30_000;

export async function perform(cluster: Cluster, namespace: string, action: Action): Promise<void> {
  switch (action.do) {
    case 'remove':
      return remove(cluster, action.on);
    case 'expire pods':
      for (const pod of await readPodsOf(cluster, namespace, action.on.uid)) await cluster.delete(PODS, pod);
      return;
    case 'start': {
      const { on, inputs, now } = action;
      return rewrite(cluster, on.job, marked(unheld(on.job, now), inputs ? { inputs } : {}));
    }
    case 'decide': {
      const { on, receipt, declared, place } = action;
      if (declared && (await createFor(cluster, declared, namespace, on.job).catch(ignoreStatus(400, 403, 422))))
        return;
      if (receipt && (await swap(cluster, on.job, receipt))) return;
      return rewrite(cluster, on.job, marked(held(on.job, 'queue'), place));
    }
    case 'complete':
    case 'fail': {
      const {
        on: { job },
        replacement,
      } = action;
      if (replacement && (await swap(cluster, job, replacement))) return;
      return rewrite(cluster, job, ended(job, action.do === 'fail' || replacement ? 'failed' : 'succeeded')).catch(
        ignoreStatus(404),
      );
    }
    case 'amend':
      return rewrite(cluster, action.on.job, action.job).catch(ignoreStatus(404));
    case 'count': {
      const { job, declared } = action.on;
      const status = { succeeded: declared.spec.completions ?? 1 };
      // Hand-written RBAC may lack this, and the server reports that by itself.
      return void (await cluster.patch(JOBS, job, { status }, { subresource: 'status' }).catch(ignoreStatus(403, 404)));
    }
    case 'restore owners': {
      const { on, managedFields } = action;
      return void (await cluster.patch(JOBS, on.job, { metadata: { managedFields } }).catch(ignoreStatus(404, 409)));
    }
    case 'redeploy':
      return void (await REPLACE.askAgain(cluster, action.on, undefined, false));
    case 'skip':
      return takeStep(cluster, namespace, action.step);
    case 'mark':
      return annotate(cluster, action.on.job, marked(action.on.job, action.marks));
    case 'alias':
      return void (action.standIn && (await createFor(cluster, action.standIn, namespace, action.on.job)));
    case 'wait':
    case 'report bypass':
    case 'revisit':
      return;
  }
}

async function takeStep(cluster: Cluster, namespace: string, step: Step): Promise<void> {
  if (step.do === 'delete') return remove(cluster, step.on);
  const { on, job } = step;
  if (step.do === 'complete') return rewrite(cluster, on.job, job);
  if (step.do === 'replace') {
    // Whoever skips a failed run still has to find out why it failed, so its pods stay for their logs.
    const keepsPods = on.is === 'execution' && on.phase === 'Failed';
    await (keepsPods ? orphan(cluster.within(ORPHANING_MS), on, true) : remove(cluster, on));
  }
  await createFor(cluster, job, namespace, on.job);
}
