// The one list of what each setting needs from the API server. A test holds the chart to it, in both directions.

import type { Action } from '../cluster/access.ts';
import { LEASE_NAME } from '../cluster/lease.ts';
import { GRANT } from './grants.ts';
import type { Mode } from './rule.ts';

export interface NeedSettings {
  namespace: string;
  migrations: Mode;
  gitrepos: Mode;
  releases: Mode;
  /** Each is empty for the whole cluster. */
  migrationNamespaces: string[];
  gitrepoNamespaces: string[];
  agentNamespaces: string[];
  readHelmRecords: boolean;
  auditInterval: number;
  webhookConfiguration: string;
  patchWebhooks: boolean;
  /** The service account that binds itself a role in each enabled namespace. Without one, its rights are given. */
  bindAccount?: string;
  certSecret?: string;
  tlsSecret?: string;
}

type Place = Pick<Action, 'namespace' | 'name'>;

const EVERYWHERE: Place[] = [{}];
const CONFIGURATIONS = ['mutating', 'validating'].map(
  (phase) => `${phase}webhookconfigurations.admissionregistration.k8s.io`,
);

export function needsOf(settings: NeedSettings): Action[] {
  const all = [ownNeeds, runNeeds, gateNeeds, migrationNeeds, gitRepoNeeds, releaseNeeds].flatMap((part) =>
    part(settings),
  );
  const everywhere = new Set(all.filter(({ namespace, name }) => !namespace && !name).map(permissionOf));
  const isImplied = (action: Action): boolean =>
    Boolean(action.namespace || action.name) && everywhere.has(permissionOf(action));
  return [...new Map(all.filter((action) => !isImplied(action)).map((action) => [describe(action), action])).values()];
}

/** What it takes to run a declared Job. One outlives the mode that made it, so every mode needs these. */
export function runNeeds(settings: NeedSettings): Action[] {
  const { namespace, migrationNamespaces, bindAccount } = settings;
  const places = within(migrationNamespaces);
  return [
    ...need('get patch', 'leases.coordination.k8s.io', [{ namespace, name: LEASE_NAME }]),
    ...need('get list watch', 'jobs.batch', places),
    ...need('list watch', 'pods', places),
    ...need('get list', 'migrations.migrations.jobgate.io', places),
    ...(bindAccount ? BINDING_NEEDS : writeNeeds(places)),
  ];
}

const BINDING_NEEDS = [
  ...need('get bind', 'clusterroles.rbac.authorization.k8s.io', [{ name: GRANT }]),
  ...need('create', 'rolebindings.rbac.authorization.k8s.io', EVERYWHERE),
  ...need('get list watch delete', 'rolebindings.rbac.authorization.k8s.io', [{ name: GRANT }]),
];

function writeNeeds(places: Place[]): Action[] {
  return [
    ...need('create patch delete', 'jobs.batch migrations.migrations.jobgate.io', places),
    ...need('patch', 'jobs.batch/status', places),
    ...need('patch delete', 'pods', places),
  ];
}

/** What jobgate may do only in an enabled namespace: every write, and every read of a Secret or a ConfigMap. */
export function enabledNeeds({ migrations, migrationNamespaces, readHelmRecords }: NeedSettings): Action[] {
  const places = within(migrationNamespaces);
  return [
    ...writeNeeds(places),
    ...need('get create patch', 'events', places),
    ...when(
      migrations !== 'off',
      need('get list watch', readHelmRecords ? 'configmaps secrets' : 'configmaps', places),
    ),
    ...when(migrations === 'enforce', need('update', 'jobs.batch', places)),
  ];
}

/** What it takes besides to lift a gate, which outlives its mode too. */
export function gateNeeds({ namespace, migrationNamespaces }: NeedSettings): Action[] {
  const places = within(migrationNamespaces);
  return [
    ...need('get', 'deployments.apps statefulsets.apps daemonsets.apps', places),
    ...need('list', 'events services', places),
    ...need('get create patch', 'configmaps', [{ namespace }]),
  ];
}

function ownNeeds(settings: NeedSettings): Action[] {
  const { namespace, certSecret, tlsSecret, webhookConfiguration, patchWebhooks, auditInterval } = settings;
  const configurations = (verbs: string): Action[] =>
    CONFIGURATIONS.flatMap((resource) => need(verbs, resource, [{ name: webhookConfiguration }]));
  return [
    ...need('create', 'leases.coordination.k8s.io', [{ namespace }]),
    ...configurations('get'),
    ...when(certSecret, [
      ...need('get list watch patch', 'secrets', [{ namespace, name: certSecret }]),
      ...configurations(patchWebhooks ? 'list watch patch' : 'list watch'),
    ]),
    ...when(tlsSecret, need('get list watch', 'secrets', [{ namespace, name: tlsSecret }])),
    ...when(auditInterval, [
      ...configurations('list'),
      ...need('list', 'leases.coordination.k8s.io', [{ namespace, name: LEASE_NAME }]),
    ]),
  ];
}

function migrationNeeds(settings: NeedSettings): Action[] {
  const { migrations, migrationNamespaces, bindAccount } = settings;
  const places = within(migrationNamespaces);
  return [
    ...when(!bindAccount, enabledNeeds(settings)),
    ...need('get list watch', 'namespaces', named(migrationNamespaces)),
    ...when(migrations !== 'off', [
      ...need('get', 'helmreleases.helm.toolkit.fluxcd.io', places),
      ...need('list', 'resourcequotas', places),
    ]),
    ...when(migrations === 'enforce', need('create', 'subjectaccessreviews.authorization.k8s.io', EVERYWHERE)),
  ];
}

function gitRepoNeeds({ gitrepos, gitrepoNamespaces, auditInterval }: NeedSettings): Action[] {
  const places = within(gitrepoNamespaces);
  return when(gitrepos !== 'off', [
    ...need('get list', 'jobs.batch', places),
    ...need('get', 'customresourcedefinitions.apiextensions.k8s.io', [{ name: 'gitrepos.fleet.cattle.io' }]),
    ...when(auditInterval, need('list', 'gitrepos.fleet.cattle.io bundles.fleet.cattle.io', places)),
    ...when(gitrepos === 'enforce', [
      ...need('patch', 'gitrepos.fleet.cattle.io/status', places),
      ...need('get create patch', 'events', places),
      ...need('get', 'namespaces', named(gitrepoNamespaces)),
    ]),
  ]);
}

function releaseNeeds({ releases, namespace, agentNamespaces, auditInterval }: NeedSettings): Action[] {
  return when(releases !== 'off', [
    ...need('get list', 'secrets', EVERYWHERE),
    ...when(auditInterval, need('list', 'bundledeployments.fleet.cattle.io', EVERYWHERE)),
    ...when(releases === 'enforce', [
      ...need('get list watch patch', 'bundledeployments.fleet.cattle.io', EVERYWHERE),
      ...need('patch', 'bundledeployments.fleet.cattle.io/status', EVERYWHERE),
      ...need('get create patch', 'events', EVERYWHERE),
      ...need('get', 'namespaces', EVERYWHERE),
      ...need('get list watch create patch delete', 'configmaps', [{ namespace }]),
      ...when(agentNamespaces.length, need('impersonate', 'serviceaccounts', within(agentNamespaces))),
    ]),
  ]);
}

/** As in `patch gitrepos.fleet.cattle.io/status`. */
export function permissionOf({ verb, resource, group, subresource }: Action): string {
  return `${verb} ${resource}${group && `.${group}`}${subresource ? `/${subresource}` : ''}`;
}

/** As in `patch secrets named jobgate-certs in namespace jobgate-system`. */
export function describe(action: Action): string {
  const { name, namespace } = action;
  return `${permissionOf(action)}${name ? ` named ${name}` : ''}${namespace ? ` in namespace ${namespace}` : ''}`;
}

/** Each verb on each resource in each place. Resources are spelled as in `permissionOf`. */
function need(verbs: string, resources: string, places: Place[]): Action[] {
  return resources.split(' ').flatMap((spelled) => {
    const [qualified = '', subresource] = spelled.split('/');
    const [resource = '', ...group] = qualified.split('.');
    const type = { group: group.join('.'), resource, subresource };
    return verbs.split(' ').flatMap((verb) => places.map((place) => ({ verb, ...type, ...place })));
  });
}

function when(condition: unknown, actions: Action[]): Action[] {
  return condition ? actions : [];
}

function within(namespaces: string[]): Place[] {
  return namespaces.length > 0 ? namespaces.map((namespace) => ({ namespace })) : EVERYWHERE;
}

function named(names: string[]): Place[] {
  return names.length > 0 ? names.map((name) => ({ name })) : EVERYWHERE;
}
