// The files in manifests/ that are derived from others.
import { join } from 'node:path';
import yaml from 'js-yaml';
import { routeOf } from '../src/admission/rule.ts';
import { webhookEntry } from '../src/admission/webhooks.ts';
import { HANDOVER } from '../src/mutate/bundledeployments/declaration.ts';
import { HOOKS } from '../src/mutate/hooks/declaration.ts';
import { MIGRATIONS } from '../src/mutate/jobs/declaration.ts';
import { GATE_RULE } from '../src/mutate/pods/declaration.ts';
import { ROOT } from '../src/sandbox/paths.ts';
import { run } from '../src/sandbox/run.ts';
import { DELETION_GUARDS } from '../src/validate/deletions/declaration.ts';
import { GITREPO_GUARD } from '../src/validate/gitrepos/declaration.ts';
import { EXPIRY } from '../src/validate/jobs/declaration.ts';
import { RELEASE_OBSERVER } from '../src/validate/releases/declaration.ts';

export const CHART = join(ROOT, 'manifests/chart');
export const WEBHOOKS_FILE = join(CHART, 'files/webhooks.yaml');
export const INSTALL_FILE = join(ROOT, 'manifests/install.yaml');

export function webhooksText(): string {
  const handover = [HANDOVER, RELEASE_OBSERVER, ...DELETION_GUARDS];
  const entries = [MIGRATIONS, HOOKS, GATE_RULE, EXPIRY, GITREPO_GUARD, ...handover].map((each) => [
    each.name,
    { route: routeOf(each), ...webhookEntry(each) },
  ]);
  const text = yaml.dump(Object.fromEntries(entries), { lineWidth: -1, quotingType: '"' });
  return `# Generated from the rules' declarations by \`npm run manifests\`.\n${text}`;
}

export async function installText(helm: string): Promise<string> {
  const namespace = {
    apiVersion: 'v1',
    kind: 'Namespace',
    metadata: { name: 'jobgate-system', labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } },
  };
  const rendered = await run(helm, [
    'template',
    'jobgate',
    CHART,
    '--namespace=jobgate-system',
    '--kube-version=1.34.0',
  ]);
  return `# Generated from the chart by \`npm run manifests\`.\n${yaml.dump(namespace)}${rendered.replace(/^(# Source: .*)?\n/gm, '')}`;
}
