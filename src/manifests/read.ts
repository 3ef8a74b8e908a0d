import yaml from 'js-yaml';
import * as v from 'valibot';
import { causeOf } from '../basics/errors.ts';
import { checked, isJsonObject, type JsonObject, MalformedError } from '../basics/wire.ts';
import { type Chunk, chunksOf } from './text.ts';
import { KUBERNETES_YAML } from './yaml-schema.ts';

/** Counted with aliases expanded: a few lines of them can stand for billions of values, or for a cycle. */
const MAX_VALUES = 2_000_000;
const MAX_DEPTH = 100;

const typeSchema = v.object({ apiVersion: v.string(), kind: v.string() });

export interface Manifest {
  line: number;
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
    const line = chunk.contentLine;
    try {
      for (const object of parse(chunk).flatMap((value) => objectsIn(value))) manifests.push({ line, object });
    } catch (error) {
      const isSyntax = error instanceof yaml.YAMLException;
      problems.push({
        line: isSyntax && error.mark ? chunk.line + error.mark.line : line,
        cause: isSyntax ? error.reason + hintFor(chunk.text) : causeOf(error),
      });
    }
  }
  return { manifests, problems };
}

/** What pasting from a web page leaves behind, and the parser can only call a syntax error. */
function hintFor(text: string): string {
  if (/^```/m.test(text)) return ' (the document holds a Markdown code fence)';
  return text.includes('\u00a0') ? ' (the document holds a no-break space)' : '';
}

function parse({ text, isJson }: Chunk): unknown[] {
  // With `json`, the last of two equal keys wins, as it does for Helm.
  const values: unknown[] = isJson
    ? [JSON.parse(text)]
    : yaml.loadAll(text, null, { schema: KUBERNETES_YAML, json: true });
  let count = 0;
  const measure = (value: unknown, depth: number): void => {
    if (depth > MAX_DEPTH) throw new MalformedError(`the document is nested deeper than ${MAX_DEPTH} levels`);
    if (++count > MAX_VALUES) throw new MalformedError(`the document expands to more than ${MAX_VALUES} values`);
    if (typeof value === 'object' && value !== null) for (const each of Object.values(value)) measure(each, depth + 1);
  };
  measure(values, 0);
  return values;
}

function objectsIn(value: unknown, itemType?: JsonObject): Manifest['object'][] {
  if (value === null || value === undefined) return [];
  if (Array.isArray(value)) return value.flatMap((item) => objectsIn(item, itemType));
  if (!isJsonObject(value)) throw new MalformedError('the document is not a Kubernetes object');
  // `helm template` of a chart in a registry prints these two lines ahead of the manifests.
  if (Object.keys(value).every((key) => key === 'Pulled' || key === 'Digest')) return [];
  const object = { ...itemType, ...value };
  const { apiVersion, kind } = checked(typeSchema, object, '');
  if (!kind.endsWith('List') || !(kind === 'List' || 'items' in object)) return [{ ...object, apiVersion, kind }];
  // The items of a typed list, such as a JobList from the API, carry no type of their own.
  return objectsIn(object.items, kind === 'List' ? undefined : { apiVersion, kind: kind.slice(0, -'List'.length) });
}
