import yaml from 'js-yaml';
import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import { checked, isJsonObject, type JsonObject, MalformedError } from '../basics/wire.ts';
import { type Chunk, chunksOf, countLines } from './text.ts';
import { KUBERNETES_YAML } from './yaml-schema.ts';

/** Counted with aliases expanded: a few lines of them can stand for billions of values, or for a cycle. */
const MAX_VALUES = 2_000_000;
const MAX_DEPTH = 100;
/** The API server takes no larger request. */
const MAX_ALIASED_MIB = 3;

const typeSchema = v.object({ apiVersion: v.string(), kind: v.string() });
export const namedSchema = v.object({ metadata: v.object({ name: v.string() }) });

export interface Manifest {
  line: number;
  /** Helm's comment says that it rendered this document. */
  isFromChart: boolean;
  object: JsonObject & v.InferInput<typeof typeSchema>;
}

/** Its cause never quotes the text, which may hold a Secret. */
export interface Problem {
  line: number;
  cause: string;
}

/** The Kubernetes objects in YAML or JSON text, with lists expanded. */
export function readManifests(text: string): { manifests: Manifest[]; problems: Problem[] } {
  const manifests: Manifest[] = [];
  const problems: Problem[] = [];
  for (const chunk of chunksOf(text)) {
    const place = { line: chunk.contentLine, isFromChart: /^# Source: \S+\/templates\//m.test(chunk.text) };
    try {
      for (const object of parse(chunk).flatMap((value) => objectsIn(value))) manifests.push({ ...place, object });
    } catch (error) {
      problems.push(problemIn(chunk, error));
    }
  }
  return { manifests, problems };
}

function problemIn({ text, line, contentLine }: Chunk, error: unknown): Problem {
  // YAML has no such comments either, but its parser takes one for a key and complains further down.
  const comment = /^[^\S\n]*[{[]/m.test(text) ? text.search(/^[^\S\n]*\/[/*]/m) : -1;
  if (comment >= 0) return { line: line + countLines(text.slice(0, comment)), cause: 'JSON cannot hold a comment' };
  if (!(error instanceof yaml.YAMLException)) return { line: contentLine, cause: causeOf(error) };
  return {
    line: error.mark ? line + error.mark.line : contentLine,
    cause: withoutValues(error.reason) + hintFor(text),
  };
}

/** The parser quotes aliases and tags, and an unquoted password may look like either. */
function withoutValues(reason: string): string {
  if (reason.startsWith('unidentified alias')) return 'an alias has no anchor (quote a value that starts with *)';
  return /\btag\b/.test(reason) ? 'a tag is unknown or does not fit (quote a value that starts with !)' : reason;
}

/** What an editor or a web page leaves behind, and the parser can only call a syntax error. */
function hintFor(text: string): string {
  if (text.includes('\0')) return ' (a UTF-16 file needs a byte order mark)';
  if (/^```/m.test(text)) return ' (the document holds a Markdown code fence)';
  return text.includes('\u00a0') ? ' (the document holds a no-break space)' : '';
}

function parse({ text, isJson }: Chunk): unknown[] {
  const measureAlias = measurer(text);
  // The parser joins a list that is used as a key into one string, so an alias is measured as soon as it is read.
  const listener = (event: yaml.EventType, { kind, result }: yaml.State): void => {
    if (event === 'close' && !kind && Array.isArray(result)) measureAlias(result);
  };
  // With `json`, the last of two equal keys wins, as it does for Helm.
  const values: unknown[] = isJson
    ? [JSON.parse(text)]
    : yaml.loadAll(text, null, { schema: KUBERNETES_YAML, json: true, listener });
  measurer(text)(values);
  return values;
}

/** Adds up what it is given, and throws once that is more than this text may stand for. */
function measurer(text: string): (value: unknown) => void {
  let values = 0;
  let characters = 0;
  const measure = (value: unknown, depth: number): void => {
    if (depth > MAX_DEPTH) throw new MalformedError(`the document is nested deeper than ${MAX_DEPTH} levels`);
    if (++values > MAX_VALUES) throw new MalformedError(`the document expands to more than ${MAX_VALUES} values`);
    if (typeof value === 'string') characters += value.length;
    if (characters > text.length + MAX_ALIASED_MIB * 2 ** 20)
      throw new MalformedError(`the document's aliases add more than ${MAX_ALIASED_MIB} MiB to it`);
    if (typeof value !== 'object' || value === null) return;
    if (!Array.isArray(value)) for (const key of Object.keys(value)) characters += key.length;
    for (const each of Object.values(value)) measure(each, depth + 1);
  };
  return (value) => measure(value, 0);
}

function objectsIn(value: unknown, itemType?: JsonObject): Manifest['object'][] {
  if (value === null || value === undefined) return [];
  if (Array.isArray(value)) return value.flatMap((item) => objectsIn(item, itemType));
  if (!isJsonObject(value)) throw new MalformedError('the document is not a Kubernetes object');
  // `helm template` of a chart in a registry prints these two lines ahead of the manifests.
  if (Object.keys(value).every((key) => key === 'Pulled' || key === 'Digest')) return [];
  const object = { ...itemType, ...value };
  const { apiVersion, kind } = checked(typeSchema, object, '');
  // kubectl unpacks a list whatever its kind, so a misspelt one must not hide its Jobs.
  if (!kind.endsWith('List') && Array.isArray(object.items) && !v.is(namedSchema, { metadata: object.metadata }))
    return objectsIn(object.items);
  if (!kind.endsWith('List') || !(kind === 'List' || 'items' in object)) return [{ ...object, apiVersion, kind }];
  // The items of a typed list, such as a JobList from the API, carry no type of their own.
  return objectsIn(object.items, kind === 'List' ? undefined : { apiVersion, kind: kind.slice(0, -'List'.length) });
}
