import * as v from 'valibot';

export type JsonObject = Record<string, unknown>;
export type StringMap = Record<string, string>;

/** Data from outside that does not have the shape we rely on. */
export class MalformedError extends Error {}

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export const jsonObject = v.custom<JsonObject>(isJsonObject, 'an object');
export const stringMap = v.custom<StringMap>(
  (value) => isJsonObject(value) && Object.values(value).every((entry) => typeof entry === 'string'),
  'a map of strings',
);
export const optionalString = v.nullish(v.string());
export const optionalNumber = v.nullish(v.number());
export const optionalBoolean = v.nullish(v.boolean());
export const optionalStrings = v.nullish(v.array(v.string()));

/**
 * Returns the value itself rather than a parsed copy, so fields the schema does not know survive.
 * The error names the field but never its value, which may be a secret.
 */
export function checked<T>(schema: v.GenericSchema<T>, value: unknown, subject: string): T {
  const issue = v.safeParse(schema, value, { abortEarly: true }).issues?.[0];
  if (!issue) return value as T;
  const field = [subject, v.getDotPath(issue)].filter(Boolean).join('.');
  if (issue.input === undefined) throw new MalformedError(`${field} is missing`);
  const isDescribed = issue.type === 'custom' || issue.kind === 'validation';
  throw new MalformedError(`${field} must be ${isDescribed ? issue.message : issue.expected}`);
}

/** JSON that anyone may have edited, such as an annotation. Text that does not fit the schema counts as absent. */
export function readJson<T>(schema: v.GenericSchema<T>, text: string | undefined): T | undefined {
  if (text === undefined) return undefined;
  const result = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), text);
  return result.success ? result.output : undefined;
}

/** Node's own error quotes the text around the fault. */
export function parseJson(text: string, subject: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new MalformedError(`${subject} is not valid JSON`);
  }
}

/** The objects of a list whose shape nothing has checked. */
export function objectsIn(list: unknown): JsonObject[] {
  return Array.isArray(list) ? list.filter(isJsonObject) : [];
}
