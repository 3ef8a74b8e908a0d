import { hasStatus } from '../cluster/errors.ts';
import type { Check, Finding, Scope } from './check.ts';
import { overdueGates } from './gates.ts';
import { installation, NotInstalledError } from './installation.ts';
import { leftoverHooks } from './leftover-hooks.ts';
import { unguardedMigrations } from './migrations.ts';
import { missedDeployments } from './missed-deployments.ts';
import { duplicateReleases, ownershipConflicts } from './releases.ts';
import { heldMigrations, unhealthyMigrations } from './runs.ts';
import { unhandledJobs } from './unhandled-jobs.ts';

export const CHECKS: Check[] = [
  missedDeployments,
  duplicateReleases,
  ownershipConflicts,
  unguardedMigrations,
  unhandledJobs,
  leftoverHooks,
  unhealthyMigrations,
  heldMigrations,
  overdueGates,
  installation,
];

export interface Report {
  findings: (Finding & { check: string })[];
  skipped: { check: string; reason: string }[];
}

export async function audit(scope: Scope, checks: Check[] = CHECKS): Promise<Report> {
  const report: Report = { findings: [], skipped: [] };
  for (const check of checks) {
    const reason = await runCheck(check, scope, (finding) => report.findings.push({ check: check.name, ...finding }));
    if (reason) report.skipped.push({ check: check.name, reason });
  }
  return report;
}

/** Only reads. Resolves to a reason if the check is forbidden or has nothing to look at. Any other failure is thrown. */
export async function runCheck(
  { absent, run }: Check,
  scope: Scope,
  onFinding: (finding: Finding) => void,
): Promise<string | undefined> {
  try {
    for await (const finding of run(scope)) onFinding(finding);
    return undefined;
  } catch (error) {
    if (hasStatus(error, 403)) return error.message;
    if (absent && (hasStatus(error, 404) || error instanceof NotInstalledError)) return absent;
    throw error;
  }
}
