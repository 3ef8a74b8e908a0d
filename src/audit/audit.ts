import { hasStatus } from '../cluster/errors.ts';
import type { Check, Finding, Scope } from './check.ts';
import { overdueGates } from './gates.ts';
import { installation, NotInstalledError } from './installation.ts';
import { leftoverHooks } from './leftover-hooks.ts';
import { unguardedMigrations } from './migrations.ts';
import { missedDeployments } from './missed-deployments.ts';
import { duplicateReleases, ownershipConflicts } from './releases.ts';
import { heldMigrations, overlappedMigrations, unhealthyMigrations } from './runs.ts';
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
  overlappedMigrations,
  overdueGates,
  installation,
];

export interface Report {
  findings: (Finding & { check: string })[];
  skipped: { check: string; reason: string }[];
}

/** Only reads. A check that is forbidden, or has nothing to look at, is skipped; any other failure is thrown. */
export async function audit(scope: Scope, checks: Check[] = CHECKS): Promise<Report> {
  const report: Report = { findings: [], skipped: [] };
  for (const { name: check, absent, run } of checks) {
    try {
      for await (const finding of run(scope)) report.findings.push({ check, ...finding });
    } catch (error) {
      if (hasStatus(error, 403)) report.skipped.push({ check, reason: error.message });
      else if (absent && (hasStatus(error, 404) || error instanceof NotInstalledError))
        report.skipped.push({ check, reason: absent });
      else throw error;
    }
  }
  return report;
}
