// Carries out what `nextActions` asks for.
import type { Cluster } from '../../cluster/client.ts';
import { ignoreStatus } from '../../cluster/errors.ts';
import { PODS } from '../../cluster/kinds.ts';
import type { Action } from '../decide/circumstances.ts';
import { ended, held, marked, unheld } from '../model/codec.ts';
import { readPodsOf } from './observe.ts';
import { annotate, createFor, remove, rewrite, swap } from './writes.ts';

export async function perform(cluster: Cluster, namespace: string, action: Action): Promise<void> {
  switch (action.do) {
    case 'remove':
      return remove(cluster, action.on);
    case 'expire pods':
      for (const pod of await readPodsOf(cluster, namespace, action.on.uid)) await cluster.delete(PODS, pod);
      return;
    case 'start': {
      const { on, inputs } = action;
      return rewrite(cluster, on.job, marked(unheld(on.job), inputs ? { inputs } : {}));
    }
    case 'decide': {
      const { on, receipt, place } = action;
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
