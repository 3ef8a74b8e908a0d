// A record's payload holds the release's values and Secrets. It is never logged, and never kept.

import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import * as v from 'valibot';
import { checked, MalformedError, optionalString, optionalStrings, parseJson, stringMap } from '../basics/wire.ts';
import type { Secret } from '../cluster/kinds.ts';

export const RECORD_TYPE = 'helm.sh/release.v1';
/** A Secret holds 1 MiB. Real releases unpack to about ten times their size, and a crafted one to a thousand. */
export const MAX_UNPACKED_BYTES = 16 * 1024 * 1024;

const hookSchema = v.object({
  kind: optionalString,
  name: optionalString,
  manifest: optionalString,
  events: optionalStrings,
  delete_policies: optionalStrings,
});

const payloadSchema = v.object({
  namespace: optionalString,
  manifest: optionalString,
  info: v.nullish(
    v.object({ first_deployed: optionalString, last_deployed: optionalString, description: optionalString }),
  ),
  apply_method: optionalString,
  config: v.optional(v.unknown()),
  hooks: v.nullish(v.array(hookSchema)),
  chart: v.nullish(
    v.object({ metadata: v.nullish(v.object({ annotations: v.nullish(stringMap) })), values: v.optional(v.unknown()) }),
  ),
});

export interface Payload {
  /** Where objects go that name no namespace. The record may lie elsewhere. */
  namespace?: string;
  manifest: string;
  chartAnnotations: Record<string, string>;
  /** The chart's own defaults, without what the user set. */
  chartValues: unknown;
  userValues: unknown;
  /** Both in milliseconds since the epoch, or NaN. */
  installedAt: number;
  deployedAt: number;
  isRollback: boolean;
  hasDeleteHooks: boolean;
  /** As `Kind/name`. */
  hooks: string[];
  hookManifests: string[];
  /** The manifests of the hooks that an install deletes and creates afresh, and that an upgrade leaves alone. */
  replacedOnInstall: string[];
  appliesServerSide: boolean;
}

/** One at a time, so that many records at once cost the memory of one. */
let unpacking: Promise<unknown> = Promise.resolve();

export function readPayload(secret: Secret): Promise<Payload> {
  const payload = unpacking.then(() => decode(secret));
  unpacking = payload.then(
    () => undefined,
    () => undefined,
  );
  return payload;
}

/**
 * A record's data, saying that it was applied server-side, or nothing if it does not say otherwise. The text is
 * edited, because parsing it would round large numbers among the values. Helm writes this field last.
 */
export async function withServerSideApply(secret: Secret): Promise<Secret['data']> {
  const json = await textOf(secret);
  const edited = json.replace(/"apply_method":"csa"\}$/, '"apply_method":"ssa"}');
  if (edited === json) return undefined;
  return { release: Buffer.from((await promisify(gzip)(edited)).toString('base64')).toString('base64') };
}

async function textOf(secret: Secret): Promise<string> {
  const packed = Buffer.from(Buffer.from(secret.data?.release ?? '', 'base64').toString('latin1'), 'base64');
  const isGzipped = packed[0] === 0x1f && packed[1] === 0x8b;
  return (isGzipped ? await unpack(packed) : packed).toString();
}

async function decode(secret: Secret): Promise<Payload> {
  const json = parseJson(await textOf(secret), 'its payload');
  const { namespace, manifest, info, hooks, chart, config, apply_method } = checked(payloadSchema, json, 'payload');
  return {
    namespace: namespace || undefined,
    manifest: manifest ?? '',
    chartAnnotations: chart?.metadata?.annotations ?? {},
    chartValues: chart?.values,
    userValues: config,
    installedAt: Date.parse(info?.first_deployed ?? ''),
    deployedAt: Date.parse(info?.last_deployed ?? ''),
    isRollback: /^Rollback\b/.test(info?.description ?? ''),
    hasDeleteHooks: (hooks ?? []).some(({ events }) => events?.some((event) => event.endsWith('-delete'))),
    hooks: (hooks ?? []).map(({ kind, name }) => `${kind}/${name}`),
    hookManifests: (hooks ?? []).map((hook) => hook.manifest ?? ''),
    replacedOnInstall: (hooks ?? []).filter(isReplacedOnInstall).map((hook) => hook.manifest ?? ''),
    appliesServerSide: apply_method === 'ssa',
  };
}

function isReplacedOnInstall({ events, delete_policies }: v.InferOutput<typeof hookSchema>): boolean {
  const runsOn = (action: string): boolean => (events ?? []).some((event) => event.endsWith(`-${action}`));
  // That policy is Helm's default.
  const isReplaced = !delete_policies?.length || delete_policies.includes('before-hook-creation');
  return isReplaced && runsOn('install') && !runsOn('upgrade');
}

async function unpack(packed: Buffer): Promise<Buffer> {
  try {
    return await promisify(gunzip)(packed, { maxOutputLength: MAX_UNPACKED_BYTES });
  } catch (error) {
    throw new MalformedError(
      error instanceof RangeError ? 'its payload unpacks past 16 MiB' : 'its payload is corrupt',
    );
  }
}
