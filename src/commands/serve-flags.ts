import { type Command, InvalidArgumentError, Option } from 'commander';
import type { NeedSettings } from '../admission/needs.ts';
import { MODES, type Mode } from '../admission/rule.ts';
import { DEFAULT_AGENT_NAMESPACES } from '../handover/sighting.ts';
import { DEFAULT_SIDECARS } from '../migrations/model/pods.ts';
import type { EndpointSettings } from '../server/endpoint.ts';
import { DEFAULT_EXEMPT_USERS } from '../validate/gitrepos/decide.ts';
import {
  integerParser,
  listFlag,
  OWN_NAMESPACE,
  type PolicyOptions,
  parseDuration,
  parseName,
  policyFlags,
  wordsFlag,
} from './flags.ts';

/** Durations are in milliseconds. */
export interface ServeOptions extends EndpointSettings, NeedSettings, PolicyOptions {
  opsPort: number;
  kubeconfig?: string;
  migrationWords: string[];
  sidecars: string[];
  gateFailurePolicy: 'Ignore' | 'Fail';
  historyDays: number;
  keepRuns: number;
  exemptUsers: string[];
  shutdownDelay: number;
  logLevel: string;
}

export function addServeFlags(command: Command): Command {
  const [port, count] = [integerParser(0, 65_535), integerParser(1, 1000)];
  const flags = [
    flag('--host <address>', 'address to listen on', String, '127.0.0.1'),
    flag('--port <port>', 'HTTPS port for reviews', port, '8443'),
    flag('--ops-port <port>', 'HTTP port for /healthz, /readyz and /metrics', port, '8080'),
    flag('--kubeconfig <file>', 'the cluster; by default the one this pod runs in, else none', String),
    flag('--namespace <name>', "jobgate's own namespace", parseName, OWN_NAMESPACE),
    modeFlag('--migrations <mode>', 'run a migration once for each change, and make pods wait for it', 'enforce'),
    modeFlag('--gitrepos <mode>', 'refuse a GitRepo status that no Job stands behind', 'enforce'),
    modeFlag('--releases <mode>', "hand over and retire a bundle's earlier Helm release", 'off'),
    flag('--cert-dir <folder>', 'holds tls.crt, tls.key and ca.crt, generated when absent', String, 'certs'),
    flag('--client-ca <file>', 'trust callers whose client certificate this CA signed', String),
    flag('--trust-token <boolean>', 'trust callers who know the token in the path', parseBoolean, 'true'),
    flag('--register-url <url>', 'register the webhooks at this URL, and remove them on exit', parseUrl),
    flag('--cert-secret <name>', 'keep certificates in this Secret instead of --cert-dir', parseName).conflicts(
      'registerUrl',
    ),
    flag('--tls-secret <name>', 'with --cert-secret: serve the certificate in this Secret', parseName),
    flag('--service <name>', 'with --cert-secret: the Service that leads here', parseName, 'jobgate'),
    flag('--cert-overlap <duration>', 'with --cert-secret: time between the steps of a rotation', parseOverlap, '10m'),
    flag('--patch-webhooks <boolean>', 'with --cert-secret: write the CA bundle and the path', parseBoolean, 'true'),
    flag('--webhook-configuration <name>', 'name of both webhook configurations', parseName, 'jobgate'),
    wordsFlag(),
    listFlag('--sidecars <list>', 'names of containers that do none of the work, and never exit', DEFAULT_SIDECARS),
    ...policyFlags(),
    namespacesFlag('--migration-namespaces <list>', 'watch and audit migrations in these namespaces alone'),
    flag(
      '--bind-account <name>',
      'give this service account its rights in each enabled namespace',
      parseName,
    ).conflicts('migrationNamespaces'),
    namespacesFlag('--gitrepo-namespaces <list>', 'audit GitRepos in these namespaces alone'),
    flag(
      '--read-helm-records <boolean>',
      "whether jobgate reads Secrets: Helm's records, and inputs",
      parseBoolean,
      'true',
    ),
    new Option('--gate-failure-policy <policy>', 'whether a pod that cannot be checked is admitted, or refused')
      .choices(['Ignore', 'Fail'])
      .default('Ignore'),
    flag('--history-days <count>', 'days that a Migration outlives its Jobs', integerParser(0, 3650), '30'),
    flag('--keep-runs <count>', 'finished runs to keep of each migration', count, '3'),
    listFlag(
      '--exempt-users <list>',
      'users whom the GitRepo guard lets pass; * matches within a segment',
      DEFAULT_EXEMPT_USERS,
    ),
    listFlag('--agent-namespaces <list>', "namespaces of Fleet's agents", DEFAULT_AGENT_NAMESPACES),
    flag('--audit-interval <duration>', 'time between audits; 0 for none', parseDuration, '1h'),
    flag('--shutdown-delay <duration>', 'time to keep serving after SIGTERM', parseDuration, '5s'),
    new Option('--log-level <level>', 'least level to log').choices(['debug', 'info', 'warn', 'error']).default('info'),
  ];
  for (const each of flags) command.addOption(each.env(`JOBGATE_${each.name().toUpperCase().replaceAll('-', '_')}`));
  return command;
}

function flag<T>(flags: string, help: string, parse: (text: string) => T, fallback?: string): Option {
  const option = new Option(flags, help).argParser((text) => parse(text));
  return fallback === undefined ? option : option.default(parse(fallback), fallback);
}

function modeFlag(flags: string, help: string, fallback: Mode): Option {
  return new Option(flags, help).choices(MODES).default(fallback);
}

function namespacesFlag(flags: string, help: string): Option {
  const parse = (text: string): string[] =>
    [...new Set(text.split(',').flatMap((item) => item.trim() || []))].map(parseName);
  return new Option(flags, help).argParser(parse).default([], 'all');
}

function parseBoolean(text: string): boolean {
  if (text === 'true' || text === 'false') return text === 'true';
  throw new InvalidArgumentError('It must be true or false.');
}

function parseUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol === 'https:' && !url.search && !url.hash && !url.username) return url;
  throw new InvalidArgumentError('It must be an https:// URL with no user, query or fragment.');
}

function parseOverlap(text: string): number {
  const milliseconds = parseDuration(text);
  if (milliseconds < 1000) throw new InvalidArgumentError('It must be 1s or more.');
  return milliseconds;
}
