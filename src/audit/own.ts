// The audit as the server runs it, with jobgate's own permissions.
import type { NeedSettings } from '../admission/needs.ts';
import { audit, CHECKS, type Report } from './audit.ts';
import type { Check, Scope } from './check.ts';
import { installation } from './installation.ts';
import { missedDeployments } from './missed-deployments.ts';
import { duplicateReleases, ownershipConflicts } from './releases.ts';

/** An installation that is confined to lists of namespaces looks nowhere else, and skips the checks of rules that are off. */
export async function auditOwn(scope: Omit<Scope, 'namespace' | 'own'>, settings: NeedSettings): Promise<Report> {
  const own = { namespace: settings.namespace, configuration: settings.webhookConfiguration };
  const isConfined = settings.migrationNamespaces.length + settings.gitrepoNamespaces.length > 0;
  const report: Report = { findings: [], skipped: [] };
  for (const check of CHECKS) {
    const { isOff, namespaces } = reachOf(check, settings);
    if (isOff && isConfined) {
      report.skipped.push({ check: check.name, reason: 'its rule is off' });
      continue;
    }
    for (const namespace of namespaces.length > 0 ? namespaces : [undefined]) {
      const { findings, skipped } = await audit({ ...scope, namespace, own }, [check]);
      report.findings = report.findings.concat(findings);
      report.skipped.push(...skipped);
    }
  }
  return report;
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
