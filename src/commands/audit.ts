import { audit, type Report } from '../audit/audit.ts';
import { causeOf } from '../basics/errors.ts';
import { Cluster } from '../cluster/client.ts';
import { userCredentials } from '../cluster/credentials.ts';
import { NAMESPACES } from '../cluster/kinds.ts';
import { Inventory } from '../fleet/inventory.ts';
import { wordPattern } from '../migrations/recognise/recognition.ts';
import type { ClusterOptions, OutputFormat } from './flags.ts';
import { plural, printJson, printLines } from './output.ts';

interface AuditOptions extends ClusterOptions {
  namespace?: string;
  output: OutputFormat;
  migrationWords: string[];
}

export async function auditCommand(options: AuditOptions): Promise<void> {
  const { namespace, migrationWords } = options;
  const credentials = userCredentials(options);
  const cluster = Cluster.connect(credentials);
  // A mistyped namespace would pass for a healthy one. If it cannot be read, the checks will say so.
  const isMissing = namespace && (await cluster.get(NAMESPACES, { name: namespace }).catch(() => null)) === undefined;
  if (isMissing) throw new Error(`namespace ${namespace} does not exist`);
  const scope = { cluster, namespace, words: wordPattern(migrationWords), inventory: new Inventory() };
  const report = await audit(scope).catch((error: unknown) => {
    throw new Error(`cannot audit ${credentials.getCurrentCluster()?.server}: ${causeOf(error)}`);
  });
  if (options.output === 'json') printJson(report);
  else printLines(describe(report));
  process.exitCode = report.findings.length > 0 ? 1 : 0;
}

function describe({ findings, skipped }: Report): string[] {
  return [
    ...findings.flatMap(({ check, subject, problem, remedy }) => [
      subject,
      `  check    ${check}`,
      `  problem  ${problem}`,
      `  remedy   ${remedy}`,
      '',
    ]),
    ...skipped.map(({ check, reason }) => `Skipped ${check}: ${reason}`),
    findings.length === 0 ? 'No findings.' : `${plural(findings.length, 'finding')}.`,
  ];
}
