// Reads the ConfigMaps and Secrets that a Job uses. One that may not be read gets no digest, and so is no change.
import { MalformedError } from '../../basics/wire.ts';
import type { Cluster } from '../../cluster/client.ts';
import { hasStatus } from '../../cluster/errors.ts';
import { CONFIG_MAPS, type Job, type Kind, SECRETS } from '../../cluster/kinds.ts';
import { shared } from '../../cluster/lookup.ts';
import { type KubeObject, refOf } from '../../cluster/metadata.ts';
import { configMapsOf, digestsOf, secretDigestsOf, secretsOf } from '../content/inputs.ts';
import type { Observed } from '../model/migration.ts';
import type { Policy } from '../model/policy.ts';
import { syncWaveOf } from '../model/requester.ts';
import type { Inputs, InputWrite } from '../model/snapshot.ts';
import type { MigrationSettings } from './settings.ts';

/** `observed` lends the server's digests of Secrets to a command, which has no key to make its own. */
export async function readInputs(
  cluster: Cluster,
  job: Job,
  { inputs, ignore }: Policy,
  { inputKey, readsSecrets }: MigrationSettings,
  observed: Observed,
): Promise<Inputs> {
  const { namespace } = refOf(job);
  const secretNames = inputs === 'All' ? secretsOf(job, ignore) : [];
  const [configMaps, secrets, key] = await Promise.all([
    readEach(cluster, CONFIG_MAPS, namespace, inputs === 'None' ? [] : configMapsOf(job)),
    readEach(cluster, SECRETS, namespace, readsSecrets ? secretNames : []),
    secretNames.length > 0 ? inputKey?.(cluster) : undefined,
  ]);
  const unread = secretNames.filter((name) => !secrets.has(name));
  const lent = Object.entries(observed.inputs ?? {}).filter(([use]) => use.startsWith('secret:'));
  return {
    digests: {
      ...digestsOf(job, configMaps),
      ...(key ? secretDigestsOf(job, secrets, key, ignore) : Object.fromEntries(inputKey ? [] : lent)),
    },
    problems:
      unread.length > 0 ? [`jobgate cannot read the Secret ${unread.join(', ')}, so a change there runs nothing`] : [],
    writes: new Map([...writesOf(CONFIG_MAPS, configMaps), ...writesOf(SECRETS, secrets)]),
  };
}

async function readEach<T extends KubeObject>(
  cluster: Cluster,
  kind: Kind<T>,
  namespace: string,
  names: string[],
): Promise<Map<string, T | undefined>> {
  const read = async (name: string): Promise<[string, T | undefined][]> => {
    try {
      return [
        [
          name,
          await shared(cluster, `${kind.plural} ${namespace}/${name}`, () => cluster.get(kind, { namespace, name })),
        ],
      ];
    } catch (error) {
      if (hasStatus(error, 403) || error instanceof MalformedError) return [];
      throw error;
    }
  };
  return new Map((await Promise.all(names.map(read))).flat());
}

function writesOf({ plural }: Kind, objects: Map<string, KubeObject | undefined>): [string, InputWrite][] {
  return [...objects].map(([name, object]) => {
    const owners = (object?.metadata.managedFields ?? []).filter(({ fieldsV1 }) =>
      Object.keys(fieldsV1 ?? {}).some((key) => /data$/i.test(key) && key !== 'f:metadata'),
    );
    const [last] = owners.sort((a, b) => (b.time ?? '').localeCompare(a.time ?? ''));
    const write = {
      version: object?.metadata.resourceVersion ?? '',
      manager: last?.manager ?? undefined,
      at: Date.parse(last?.time ?? '') || 0,
      wave: syncWaveOf(object),
    };
    return [`${plural}/${name}`, write];
  });
}
