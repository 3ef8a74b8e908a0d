// Labels and annotations that are meant for jobgate, and that it would pass over.
import { truncate } from '../../../basics/text.ts';
import type { StringMap } from '../../../basics/wire.ts';
import { withoutKeys } from '../../../cluster/edit.ts';
import type { Job } from '../../../cluster/kinds.ts';
import type { KubeObject } from '../../../cluster/metadata.ts';
import * as keys from '../../keys.ts';
import { isOwnKey } from '../../model/declared.ts';
import { POLICY_NAMES, parsePolicy, validValues } from '../../model/policy.ts';
import type { Warning } from './codes.ts';

type Owner = 'Job' | 'Namespace';
type Form = 'label' | 'annotation';

interface Setting {
  form: Form;
  owners: Owner[];
  accepts: (value: string) => boolean;
  values: string;
}

const SETTINGS = new Map<string, Setting>([
  [keys.ENABLED_LABEL, label('Namespace', 'enabled', 'disabled')],
  [keys.MIGRATION_LABEL, label('Job', 'true', 'false')],
  [keys.RERUN_ANNOTATION, { form: 'annotation', owners: ['Job'], accepts: () => true, values: 'any text' }],
  ...POLICY_NAMES.map((name): [string, Setting] => [
    `jobgate.io/${name}`,
    {
      form: 'annotation',
      owners: ['Job', 'Namespace'],
      accepts: (value) => parsePolicy(name, value) !== undefined,
      values: validValues(name),
    },
  ]),
]);

function label(owner: Owner, ...values: string[]): Setting {
  const accepts = (value: string): boolean => values.includes(value);
  return { form: 'label', owners: [owner], accepts, values: values.map((value) => `"${value}"`).join(' or ') };
}

export function misspeltOnJob(job: Job): Warning[] {
  const { labels, annotations } = job.metadata;
  const pod = job.spec.template.metadata;
  // Charts often give a Job and its pods the same keys, and then the copy does no harm.
  const onlyOnPod = {
    labels: withoutKeys(pod?.labels, Object.keys(labels ?? {})),
    annotations: withoutKeys(pod?.annotations, Object.keys(annotations ?? {})),
  };
  return [...misspeltIn(job.metadata, 'Job'), ...misspeltIn(onlyOnPod, 'pod template')];
}

export function misspeltOnNamespace({ metadata }: KubeObject): Warning[] {
  return misspeltIn(metadata, 'Namespace');
}

function misspeltIn(
  { labels, annotations }: { labels?: StringMap | null; annotations?: StringMap | null },
  place: Owner | 'pod template',
): Warning[] {
  const inMap = (map: StringMap | null | undefined, form: Form): Warning[] =>
    Object.entries(map ?? {}).flatMap(([key, value]) => misspelling(key, value, form, place) ?? []);
  return [...inMap(labels, 'label'), ...inMap(annotations, 'annotation')];
}

function misspelling(key: string, value: string, form: Form, place: Owner | 'pod template'): Warning | undefined {
  if (!/^job-?gate(\.\w+)?[/.]/i.test(key) || isOwnKey(key)) return undefined;
  if (key === keys.WAIT_FOR_LABEL && form === 'label' && place !== 'Namespace') return undefined;
  const setting = SETTINGS.get(key);
  const subject = `The ${form} ${truncate(key, 80)}`;
  if (!setting) {
    const known = [...SETTINGS].filter(([, { owners }]) => owners.includes(place === 'Namespace' ? place : 'Job'));
    const cure = `Remove it, or use one of ${known.map(([name]) => name).join(', ')}.`;
    return { code: 'unknown-key', problem: `${subject} means nothing to jobgate.`, cure };
  }
  const { owners, accepts, values } = setting;
  if (form !== setting.form || !owners.some((owner) => owner === place)) {
    return {
      code: 'misplaced-key',
      problem: `${subject} on the ${place} has no effect.`,
      cure: `Make it ${setting.form === 'label' ? 'a label' : 'an annotation'} of the ${owners.join(' or its ')}.`,
    };
  }
  if (accepts(value)) return undefined;
  const problem = `${subject} is ignored, because "${truncate(value, 40)}" is not one of its values.`;
  return { code: 'invalid-value', problem, cure: `Set it to ${values}.` };
}
