// The audit as the server runs it, with jobgate's own permissions.
import type { NeedSettings } from '../admission/needs.ts';
import { CHECKS, runCheck } from './audit.ts';
import type { Check, Finding, Scope } from './check.ts';
import { installation } from './installation.ts';
import { missedDeployments } from './missed-deployments.ts';
import { duplicateReleases, ownershipConflicts } from './releases.ts';

const MAX_EXAMPLES = 20;

/** What one check found. A cluster may have a finding for each of its Jobs, so only the first few are kept. */
export interface Tally {
  check: string;
  count: number;
  examples: Finding[];
  isSkipped: boolean;
}

/** An installation that is confined to lists of namespaces looks nowhere else, and skips the checks of rules that are off. */
export async function auditOwn(given: Omit<Scope, 'namespace' | 'own'>, settings: NeedSettings): Promise<Tally[]> {
  const own = { namespace: settings.namespace, configuration: settings.webhookConfiguration };
  const isConfined = settings.migrationNamespaces.length + settings.gitrepoNamespaces.length > 0;
  // Checks that are given the same scope share one pass over its Jobs.
  const scopes = new Map<string | undefined, Scope>();
  const tallies: Tally[] = [];
  let total = 0;
  for (const check of CHECKS) {
    const { isOff, namespaces } = reachOf(check, settings);
    const tally: Tally = { check: check.name, count: 0, examples: [], isSkipped: isOff && isConfined };
    tallies.push(tally);
    if (tally.isSkipped) continue;
    const note = (finding: Finding): void => {
      tally.count++;
      if (++total <= MAX_EXAMPLES) tally.examples.push(finding);
    };
    for (const namespace of namespaces.length > 0 ? namespaces : [undefined]) {
      const scope = scopes.get(namespace) ?? { ...given, namespace, own, readsSecrets: settings.readHelmRecords };
      scopes.set(namespace, scope);
      if (await runCheck(check, scope, note)) tally.isSkipped = true;
    }
  }
  return tallies;
}

function reachOf(check: Check, settings: NeedSettings): { isOff: boolean; namespaces: string[] } {
  switch (check) {
    case installation:
      return { isOff: false, namespaces: [] };
    case missedDeployments:
      return { isOff: settings.gitrepos === 'off', namespaces: settings.gitrepoNamespaces };
    case duplicateReleases:
    case ownershipConflicts:
      return { isOff: settings.releases === 'off', namespaces: [] };
    default:
      return { isOff: settings.migrations === 'off', namespaces: settings.migrationNamespaces };
  }
}
