import { INSTALLATION_LABELS } from '../admission/webhooks.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { JOBS, NAMESPACES } from '../cluster/kinds.ts';
import { formatRef, type KubeObject, labelOf, nameOf, refOf } from '../cluster/metadata.ts';
import { selectorFor, selects } from '../cluster/selectors.ts';
import { ENABLED_LABEL, MIGRATION_LABEL, NAME_LABEL } from '../migrations/keys.ts';
import { isManaged } from '../migrations/model/declared.ts';
import { DEFAULT_POLICY } from '../migrations/model/policy.ts';
import { installerEntries } from '../migrations/model/requester.ts';
import { isRun } from '../migrations/model/run.ts';
import { isHandled, recognize } from '../migrations/recognise/recognition.ts';
import { type Check, command, type Finding, type Scope } from './check.ts';
import { lastWrite, readCoverage } from './installation.ts';

/** Fleet and Flux mark what they deploy, and may remove a label that Git does not have. */
const GITOPS_MARKS = [
  'objectset.rio.cattle.io/hash',
  'kustomize.toolkit.fluxcd.io/name',
  'helm.toolkit.fluxcd.io/name',
];

export const unguardedMigrations: Check = { name: 'unguarded-migrations', run };

async function* run({ cluster, namespace, own, words }: Scope): AsyncGenerator<Finding> {
  const coverage = await readCoverage(cluster, own).catch(ignoreStatus(403));
  const selector = coverage?.selector ?? { matchLabels: { [ENABLED_LABEL]: 'enabled' } };
  const namespaces = new Map<string, KubeObject>();
  const found = namespace ? [await cluster.get(NAMESPACES, { name: namespace })] : await cluster.list(NAMESPACES);
  for (const each of found) if (each) namespaces.set(nameOf(each), each);

  const reported = new Set<string>();
  for await (const job of cluster.each(JOBS, { namespace })) {
    const home = namespaces.get(refOf(job).namespace);
    const declaredName = labelOf(job, NAME_LABEL) ?? nameOf(job);
    const wasHandled = labelOf(job, NAME_LABEL) !== undefined;
    if (!home || !(wasHandled || isHandled(job, recognize(job, words), DEFAULT_POLICY))) continue;
    const subject = `Job ${formatRef(refOf(job))}`;

    if (!selects(selector, home.metadata.labels ?? {})) {
      const labels = { ...home.metadata.labels, ...selector.matchLabels };
      const wanted = Object.entries(selector.matchLabels ?? { [ENABLED_LABEL]: 'enabled' }).map((pair) =>
        pair.join('='),
      );
      // Where no label would help, the namespace was left out on purpose.
      if (!selects(selector, labels)) continue;
      // The runs of one migration make one finding.
      const declared = formatRef({ ...refOf(job), name: declaredName });
      if (reported.has(declared)) continue;
      reported.add(declared);
      yield {
        subject: `Job ${declared}`,
        problem: `${lostCover(wasHandled)}; ${whereToLabel(home)}`,
        remedy: command('kubectl', 'label', 'namespace', nameOf(home), '--overwrite', ...wanted),
      };
    } else if (coverage?.enforcedSince && !isManaged(job) && !isRun(job)) {
      const created = job.metadata.creationTimestamp ?? '';
      const isLabelledSince =
        labelOf(job, MIGRATION_LABEL) && !JSON.stringify(installerEntries(job)).includes(MIGRATION_LABEL);
      if (created <= coverage.enforcedSince || created <= lastWrite(home) || isLabelledSince) continue;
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

function lostCover(wasHandled: boolean): string {
  return wasHandled
    ? 'jobgate has handled it, but its namespace is no longer enabled, so its next deployment may fail or run it again'
    : 'its namespace is not enabled, so its next change will fail with "field is immutable"';
}

/** Fleet's `namespaceLabels` leave no mark, so the advice is given either way. */
function whereToLabel(namespace: KubeObject): string {
  return GITOPS_MARKS.some((mark) => labelOf(namespace, mark) !== undefined)
    ? 'the Namespace comes from Git, so add the label there, or it may be removed again'
    : "if Git manages the Namespace's labels, add the label there too";
}
