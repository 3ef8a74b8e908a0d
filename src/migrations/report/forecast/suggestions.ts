// What would serve a migration better. Unlike a warning, none of it fails `--strict`.
import { listPaths } from '../../content/changes.ts';
import type { Warning } from './codes.ts';
import type { Forecast } from './forecast.ts';
import type { Varying } from './varying.ts';

export function suggestionsFor(forecast: Forecast, varying: Varying): Warning[] {
  const ofPods = forecast.handling ? [podReplacement(forecast), podNotKept(forecast)] : [];
  return [varyingValue(varying), ...ofPods].flatMap((each) => each ?? []);
}

function varyingValue({ items }: Varying): Warning | undefined {
  if (items.length === 0) return undefined;
  const lookup = items.some((item) => item.startsWith('secrets/'))
    ? ' A Secret that the chart keeps with lookup differs only under helm template, and need not be listed.'
    : '';
  return {
    code: 'varying-value',
    problem: `A revision, a time, a chart version or a random value seems to be in ${listPaths(items)}. Each new one runs it again.`,
    cure: `Add that to jobgate.io/ignore, unless the application needs a run for each new value.${lookup}`,
  };
}

function podReplacement({ object: { spec } }: Forecast): Warning | undefined {
  if (spec.backoffLimit === 0 || spec.podFailurePolicy || spec.podReplacementPolicy === 'Failed') return undefined;
  return {
    code: 'pod-replacement',
    problem: 'If a drain evicts its pod, Kubernetes starts the next one while the first is still shutting down.',
    cure: 'Set podReplacementPolicy: Failed in the spec of the Job.',
  };
}

function podNotKept({ object: { spec } }: Forecast): Warning | undefined {
  if (spec.template.spec?.restartPolicy !== 'OnFailure') return undefined;
  return {
    code: 'pod-not-kept',
    problem:
      'Under restartPolicy: OnFailure, Kubernetes deletes the pod when the Job fails, so only the last lines of its log are kept.',
    cure: 'Set restartPolicy: Never.',
  };
}
