// Chooses the cluster and the user from kubeconfig files. The library's own loader rejects an empty file, a name that
// two files define and any incomplete entry, all of which kubectl takes, and it drops the fields listed here.

import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import yaml from 'js-yaml';
import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import { checked, type JsonObject, jsonObject, optionalString, optionalStrings } from '../basics/wire.ts';
import { pluginSchema } from './exec-plugin.ts';

const entries = v.nullish(v.array(v.looseObject({ name: optionalString })));
const fileSchema = v.object({
  'current-context': optionalString,
  contexts: entries,
  clusters: entries,
  users: entries,
});
const contextSchema = v.object({ cluster: optionalString, user: optionalString });
const clusterSchema = v.object({
  server: v.pipe(
    v.string(),
    v.check((server) => /^https?:\/\//.test(server) && URL.canParse(server), 'an https:// or http:// URL'),
  ),
  extensions: v.nullish(v.array(v.object({ name: optionalString, extension: v.nullish(v.unknown()) }))),
});
const userSchema = v.object({
  tokenFile: optionalString,
  as: optionalString,
  'as-uid': optionalString,
  'as-groups': optionalStrings,
  'as-user-extra': v.nullish(v.record(v.string(), v.array(v.string()))),
  exec: v.nullish(pluginSchema),
  'auth-provider': v.nullish(
    v.object({ name: v.string(), config: v.nullish(v.object({ 'id-token': optionalString })) }),
  ),
});

export type UserFields = v.InferOutput<typeof userSchema>;

export interface Entry<Fields> {
  name: string;
  /** As the file has them, with those that the type does not name. */
  fields: Fields;
  /** Its paths are relative to this. */
  folder: string;
}

export interface Choice {
  cluster: Entry<v.InferOutput<typeof clusterSchema>>;
  user?: Entry<UserFields>;
}

/** As in kubectl, the first file to define a name wins, and only the entries in use need to be complete. */
export function choose(files: string[], context?: string): Choice {
  const configs = files.map((file) => ({ file, config: reading(file, () => readKubeconfig(file)) }));
  const find = <T>(kind: 'context' | 'cluster' | 'user', name: unknown, schema: v.GenericSchema<T>) => {
    for (const { file, config } of configs) {
      const entry: JsonObject | undefined = config[`${kind}s`]?.find((each) => each.name === name);
      if (!entry || typeof name !== 'string') continue;
      const fields = reading(file, () => checked(schema, checked(jsonObject, entry[kind] ?? {}, kind), kind));
      return { name, fields, folder: dirname(resolve(file)) };
    }
    return undefined;
  };
  const name = context ?? configs.map(({ config }) => config['current-context']).find(Boolean);
  const chosen = find('context', name, contextSchema)?.fields;
  const cluster = find('cluster', chosen?.cluster, clusterSchema);
  if (cluster) return { cluster, user: find('user', chosen?.user, userSchema) };
  const problem = name ? `no usable context named "${name}"` : 'no current context';
  throw new Error(`kubeconfig ${files.join(', ')} has ${problem}`);
}

function readKubeconfig(file: string): v.InferOutput<typeof fileSchema> {
  return checked(fileSchema, yaml.load(readFileSync(file, 'utf8'), { json: true }) ?? {}, 'kubeconfig');
}

function reading<T>(file: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    // A YAML error quotes the file, tokens included.
    const isYaml = error instanceof yaml.YAMLException;
    const cause = isYaml
      ? `it is not valid YAML${error.mark ? ` at line ${error.mark.line + 1}` : ''}`
      : causeOf(error);
    throw new Error(`cannot read kubeconfig ${file}: ${cause}`);
  }
}
