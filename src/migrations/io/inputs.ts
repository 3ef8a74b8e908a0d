// Reads a Job's inputs. It never fails: what cannot be read gets no digest, and so is no change.
import type { Cluster } from '../../cluster/client.ts';
import { CONFIG_MAPS, type Job, type Kind, SECRETS } from '../../cluster/kinds.ts';
import { ifKnown, look, shared } from '../../cluster/lookup.ts';
import type { KubeObject } from '../../cluster/metadata.ts';
import type { Policy } from '../decide/policy.ts';
import type { InputWrite } from '../decide/redeployment.ts';
import { configMapsOf, type Digests, digestsOf, secretDigestsOf, secretsOf } from '../model/content/inputs.ts';

/** The key of the digests of Secrets, which all replicas share. */
export type InputKey = (cluster: Cluster) => Promise<string>;

export interface Inputs {
  digests: Digests;
  /** Why a Secret is not counted although the policy says so. */
  problems: string[];
  writes: InputWrite[];
}

/** Resolves to nothing if the policy counts none of what the Job reads. */
export async function readInputs(
  cluster: Cluster,
  namespace: string,
  job: Job,
  { inputs, ignore }: Policy,
  inputKey: InputKey,
): Promise<Inputs | undefined> {
  const names = {
    configMaps: inputs === 'None' ? [] : configMapsOf(job),
    secrets: inputs === 'All' ? secretsOf(job, ignore) : [],
  };
  if (names.configMaps.length + names.secrets.length === 0) return undefined;
  const [configMaps, secrets, key] = await Promise.all([
    readEach(cluster, CONFIG_MAPS, namespace, names.configMaps),
    readEach(cluster, SECRETS, namespace, names.secrets),
    names.secrets.length > 0 ? look(inputKey(cluster)) : undefined,
  ]);
  const placed = { ...job, metadata: { ...job.metadata, namespace } };
  const unread = names.secrets.filter((name) => !secrets.has(name));
  return {
    digests: {
      ...digestsOf(job, configMaps),
      ...(key?.is === 'known' && secretDigestsOf(placed, secrets, key.value, ignore)),
    },
    problems: [
      ...(unread.length > 0
        ? [`jobgate cannot read the Secret ${unread.join(', ')}, so a change there runs nothing`]
        : []),
      ...(key?.is === 'failed' ? [`jobgate has no input key, so a change in a Secret runs nothing: ${key.cause}`] : []),
    ],
    writes: [...writesOf(CONFIG_MAPS, configMaps), ...writesOf(SECRETS, secrets)],
  };
}

async function readEach<T extends KubeObject>(
  cluster: Cluster,
  kind: Kind<T>,
  namespace: string,
  names: string[],
): Promise<Map<string, T | undefined>> {
  const entries = await Promise.all(
    names.map(async (name) => {
      const lookup = await look(
        shared(cluster, `${kind.plural} ${namespace}/${name}`, () => cluster.get(kind, { namespace, name })),
      );
      return lookup.is === 'failed' ? [] : [[name, ifKnown(lookup)] as const];
    }),
  );
  return new Map(entries.flat());
}

function writesOf({ plural }: Kind, objects: Map<string, KubeObject | undefined>): InputWrite[] {
  return [...objects].flatMap(([name, object]) => {
    const [last] = (object?.metadata.managedFields ?? []).toSorted((a, b) =>
      (b.time ?? '').localeCompare(a.time ?? ''),
    );
    return last ? { input: `${plural}/${name}`, manager: last.manager ?? '', at: Date.parse(last.time ?? '') } : [];
  });
}
