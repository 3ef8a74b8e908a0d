import * as v from 'valibot';
import { MalformedError, optionalStrings, type StringMap, stringMap } from '../basics/wire.ts';

export const labelSelectorSchema = v.object({
  matchLabels: v.nullish(stringMap),
  matchExpressions: v.nullish(
    v.array(
      v.object({
        key: v.string(),
        operator: v.picklist(['In', 'NotIn', 'Exists', 'DoesNotExist']),
        values: optionalStrings,
      }),
    ),
  ),
});

export type LabelSelector = v.InferInput<typeof labelSelectorSchema>;

export function isLabelValue(text: string): boolean {
  return /^[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$/.test(text);
}

/** Selectors have no escaping, so a value that could add a clause is refused. */
export function selectorFor(labels: StringMap): string {
  return Object.entries(labels)
    .map(([key, value]) => {
      if (!isLabelValue(value)) throw new MalformedError(`${JSON.stringify(value)} is not a valid value of ${key}`);
      return `${key}=${value}`;
    })
    .join(',');
}

export function selects(selector: LabelSelector, labels: StringMap): boolean {
  return (
    Object.entries(selector.matchLabels ?? {}).every(([key, value]) => labels[key] === value) &&
    (selector.matchExpressions ?? []).every(({ key, operator, values }) => {
      const exists = Object.hasOwn(labels, key);
      const isListed = exists && (values ?? []).some((value) => value === labels[key]);
      return { In: isListed, NotIn: !isListed, Exists: exists, DoesNotExist: !exists }[operator];
    })
  );
}
