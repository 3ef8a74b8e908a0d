import { once } from 'node:events';
import { hostname } from 'node:os';
import type { Logger } from 'pino';
import { Coverage } from '../admission/coverage.ts';
import { Grants } from '../admission/grants.ts';
import type { Context } from '../admission/rule.ts';
import { SYSTEM_CLOCK } from '../basics/clock.ts';
import { causeOf } from '../basics/errors.ts';
import { pause } from '../basics/pause.ts';
import { inputKeyIn } from '../certs/input-key.ts';
import { Cluster } from '../cluster/client.ts';
import { serverCredentials } from '../cluster/credentials.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { EventRecorder } from '../cluster/events.ts';
import { campaign } from '../cluster/lease.ts';
import { Inventory } from '../fleet/inventory.ts';
import type { AdmissionSettings } from '../migrations/admit/write.ts';
import { RESULTS } from '../migrations/model/migration.ts';
import { wordPattern } from '../migrations/recognise/recognition.ts';
import { handoverRule } from '../mutate/bundledeployments/rule.ts';
import { HOOKS } from '../mutate/hooks/declaration.ts';
import { MIGRATIONS } from '../mutate/jobs/declaration.ts';
import { migrationsRule } from '../mutate/jobs/rule.ts';
import { type GateRuleSettings, gateRule } from '../mutate/pods/rule.ts';
import { runBackground } from '../reconcile/background.ts';
import { ACTIONS, type Reporter } from '../reconcile/reporter.ts';
import { Endpoint } from '../server/endpoint.ts';
import { createLog } from '../server/log.ts';
import { keepHeapSmall } from '../server/memory.ts';
import { Metrics } from '../server/metrics.ts';
import { listenForOps } from '../server/ops.ts';
import { Permissions } from '../server/permissions.ts';
import type { ActiveRule, Surroundings } from '../server/reviewer.ts';
import { DELETION_GUARDS } from '../validate/deletions/declaration.ts';
import { deletionRule } from '../validate/deletions/rule.ts';
import { userPattern } from '../validate/gitrepos/decide.ts';
import { gitRepoRule } from '../validate/gitrepos/rule.ts';
import { expiryRule } from '../validate/jobs/rule.ts';
import { RELEASE_OBSERVER } from '../validate/releases/declaration.ts';
import { releaseObserverRule } from '../validate/releases/rule.ts';
import { policyFrom } from './flags.ts';
import type { ServeOptions } from './serve-flags.ts';

const FLUSH_TIMEOUT_MS = 2000;

export async function serve(options: ServeOptions): Promise<void> {
  keepHeapSmall();
  const log = createLog(options.logLevel);
  const signalled = nextSignal(log);
  const credentials = serverCredentials(options.kubeconfig);
  const cluster = credentials && Cluster.connect(credentials);
  const events = cluster && new EventRecorder(cluster, log);
  const metrics = new Metrics();
  const surroundings = { cluster, events, metrics, log };
  const inventory = new Inventory();
  const permissions = cluster && new Permissions(cluster, options, metrics.registry, log);
  const coverage = new Coverage(options.webhookConfiguration, MIGRATIONS);
  const { namespace, bindAccount } = options;
  const grants =
    cluster && bindAccount ? new Grants(cluster, { namespace, name: bindAccount }, coverage, log) : undefined;
  const rights = permissions && { permissions, grants, coverage };
  const migrations = migrationSettings(options, rights);
  const canGate = async (namespace: string, context: Context): Promise<boolean> =>
    Boolean(await permissions?.canGate(namespace)) && isGranted(grants, namespace, context);
  const gate = { home: options.namespace, failsClosed: options.gateFailurePolicy === 'Fail', canGate };
  const rules = rulesOf(options, migrations, gate, inventory);
  for (const { rule, mode } of rules) metrics.introduce(rule.declaration.name, mode);
  metrics.collectProcessMetrics();

  const endpoint = new Endpoint(options, rules, surroundings);
  await listenForOps(options.host, options.opsPort, endpoint.health, metrics.registry);
  await endpoint.open();
  if (!cluster) log.warn('no cluster: Jobs are renamed, and what needs a lookup is admitted with a warning');
  const stopping = new AbortController();
  const background = work(options, migrations, rights, inventory, surroundings, stopping.signal);

  const signal = await Promise.race([signalled, endpoint.failure]);
  log.info({ signal }, 'shutting down');
  stopping.abort();
  await endpoint.withdraw();
  // Endpoints and load balancers take a moment to stop sending reviews here. Ctrl-C has none to wait for.
  if (signal === 'SIGTERM') await pause(options.shutdownDelay, new AbortController().signal);
  await Promise.all([endpoint.close(), background]);
  await Promise.race([events?.flush(), once(AbortSignal.timeout(FLUSH_TIMEOUT_MS), 'abort')]);
  process.exit(0);
}

/** What jobgate may do in its cluster, and where. */
interface Rights {
  permissions: Permissions;
  grants?: Grants;
  coverage: Coverage;
}

/** A binding that is refused, as by another policy, leaves the namespace as it would be without jobgate. */
async function isGranted(
  grants: Grants | undefined,
  namespace: string,
  { cluster, mayWrite }: Context,
): Promise<boolean> {
  return (
    !grants ||
    !cluster ||
    ((await grants.obtain(cluster, namespace, mayWrite).catch(ignoreStatus(400, 403, 422))) ?? false)
  );
}

function migrationSettings(options: ServeOptions, rights: Rights | undefined): AdmissionSettings {
  return {
    words: wordPattern(options.migrationWords),
    sidecars: options.sidecars,
    defaults: policyFrom(options),
    keepRuns: options.keepRuns,
    readsSecrets: options.readHelmRecords && options.migrations !== 'off',
    inputKey: inputKeyIn(
      options.certSecret ? { namespace: options.namespace, name: options.certSecret } : options.certDir,
    ),
    canRun:
      rights &&
      (async (namespace, context) =>
        (await rights.permissions.canRun(namespace)) && isGranted(rights.grants, namespace, context)),
    coverage: rights?.coverage,
  };
}

function rulesOf(
  options: ServeOptions,
  migrations: AdmissionSettings,
  gate: GateRuleSettings,
  inventory: Inventory,
): ActiveRule[] {
  const { namespace, agentNamespaces } = options;
  const observer = { namespace, agentNamespaces, inventory };
  // Only an adoption makes a deletion dangerous, and warn mode adopts nothing.
  const guards = DELETION_GUARDS.map((declaration) => deletionRule(declaration, observer));
  const rules: ActiveRule[] = [
    { rule: migrationsRule(MIGRATIONS, migrations), mode: options.migrations },
    { rule: migrationsRule(HOOKS, migrations), mode: options.migrations },
    { rule: gateRule(gate), mode: options.migrations },
    { rule: expiryRule(migrations.defaults), mode: options.migrations },
    { rule: gitRepoRule(userPattern(options.exemptUsers)), mode: options.gitrepos },
    { rule: handoverRule(namespace), mode: options.releases },
    { rule: releaseObserverRule(observer), mode: options.releases },
    ...guards.map((rule): ActiveRule => ({ rule, mode: options.releases === 'enforce' ? 'enforce' : 'off' })),
  ];
  return rules.map((each) => ({
    ...each,
    coverage: new Coverage(options.webhookConfiguration, each.rule.declaration),
  }));
}

/** Competes for the Lease, and does the background work while it holds it. */
async function work(
  options: ServeOptions,
  migrations: AdmissionSettings,
  rights: Rights | undefined,
  inventory: Inventory,
  surroundings: Surroundings,
  signal: AbortSignal,
): Promise<void> {
  const { cluster, events, metrics, log } = surroundings;
  if (!cluster || !events || !rights) return;
  for (const action of ACTIONS) metrics.actions.inc({ action }, 0);
  for (const result of RESULTS) metrics.runs.inc({ result }, 0);
  const reporter: Reporter = {
    log,
    events,
    count: (action) => metrics.actions.inc({ action }),
    runEnded: (result, seconds) => {
      metrics.runs.inc({ result });
      if (!Number.isNaN(seconds)) metrics.runDuration.observe({ result }, seconds);
    },
    showMigrations: (standings) => {
      metrics.standings = standings;
    },
    showGates: (gates) => {
      metrics.gates = gates;
    },
    gateLifted: (seconds) => metrics.gateWait.observe(seconds),
    audited: (check, findings, wasSkipped) => {
      metrics.findings.set({ check }, findings);
      metrics.skipped.set({ check }, Number(wasSkipped));
    },
  };
  const runs = {
    ...migrations,
    namespaces: options.migrationNamespaces,
    grants: rights.grants,
    home: options.namespace,
    historyDays: options.historyDays,
    watchesInputs: options.migrations !== 'off',
    adopts: async (scoped: Cluster, namespace: string) =>
      options.migrations === 'enforce' && (await migrations.coverage?.selectedLately(scoped, namespace)) === true,
  };
  const observed = new Coverage(options.webhookConfiguration, RELEASE_OBSERVER);
  const lead = async (term: AbortSignal, mandated: Cluster): Promise<void> => {
    metrics.leader.set(1);
    await runBackground(
      mandated,
      { ...options, ...rights, inventory, observed, runs, clock: SYSTEM_CLOCK },
      reporter,
      term,
    );
    metrics.leader.set(0);
    metrics.findings.reset();
    metrics.skipped.reset();
  };
  // The same after a crash, so that a restarted replica takes its own Lease back at once.
  const identity = `${hostname()}:${options.port}`;
  await campaign(cluster, { namespace: options.namespace, identity, lead }, log, signal);
}

/** Resolves at the first signal. A second Ctrl-C ends the process at once. */
function nextSignal(log: Logger): Promise<NodeJS.Signals> {
  // A bug in background work must not take the write path down with it.
  process.on('unhandledRejection', (error) => log.error({ cause: causeOf(error) }, 'internal error'));
  return new Promise((resolve) => {
    process.on('SIGTERM', resolve).once('SIGINT', resolve);
  });
}
