import { INSTALLATION_LABELS } from '../admission/webhooks.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, NAMESPACES } from '../cluster/kinds.ts';
import { formatRef, type KubeObject, labelOf, nameOf, refOf } from '../cluster/metadata.ts';
import { selectorFor, selects } from '../cluster/selectors.ts';
import { ENABLED_LABEL, HASH_LABEL } from '../migrations/keys.ts';
import { recognize } from '../migrations/recognition.ts';
import { ARGO_CD_MANAGER } from '../migrations/requester.ts';
import { isSuffixed } from '../migrations/run.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';
import { lastWrite, readCoverage } from './installation.ts';

export const unguardedMigrations: Check = { name: 'unguarded-migrations', run };

async function* run({ cluster, namespace, words }: Scope): AsyncGenerator<Finding> {
  const coverage = await readCoverage(cluster).catch(ignoreStatus(403));
  const selector = coverage?.selector ?? { matchLabels: { [ENABLED_LABEL]: 'enabled' } };
  const namespaces = new Map<string, KubeObject>();
  const found = namespace ? [await cluster.get(NAMESPACES, { name: namespace })] : await cluster.list(NAMESPACES);
  for (const each of found) if (each) namespaces.set(nameOf(each), each);

  for await (const job of cluster.each(JOBS, { namespace })) {
    const home = namespaces.get(refOf(job).namespace);
    const isFromArgoCd = (job.metadata.managedFields ?? []).some(({ manager }) => manager === ARGO_CD_MANAGER);
    if (!home || isSuffixed(job) || !recognize(job, words, isFromArgoCd).handled) continue;
    const subject = `Job ${formatRef(refOf(job))}`;

    if (!selects(selector, home.metadata.labels ?? {})) {
      const labels = { ...home.metadata.labels, ...selector.matchLabels };
      const wanted = Object.entries(selector.matchLabels ?? { [ENABLED_LABEL]: 'enabled' }).map((pair) =>
        pair.join('='),
      );
      // Where no label would help, the namespace was left out on purpose.
      if (!selects(selector, labels)) continue;
      yield {
        subject,
        problem: 'its namespace is not enabled, so its next change will fail with "field is immutable"',
        remedy: command('kubectl', 'label', 'namespace', nameOf(home), '--overwrite', ...wanted),
      };
    } else if (coverage?.enforcedSince && !labelOf(job, HASH_LABEL)) {
      const created = job.metadata.creationTimestamp ?? '';
      if (created <= coverage.enforcedSince || created <= lastWrite(home)) continue;
      yield {
        subject,
        problem:
          'it was created in an enabled namespace without passing through jobgate; see whether jobgate is called',
        remedy: command(
          'kubectl',
          'get',
          'pods,endpointslices',
          '--all-namespaces',
          '-l',
          selectorFor(INSTALLATION_LABELS),
        ),
      };
    }
  }
}
