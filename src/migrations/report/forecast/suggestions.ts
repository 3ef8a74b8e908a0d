// What would serve a migration better. Unlike a warning, none of it fails `--strict`.
import type { Warning } from './codes.ts';
import type { Forecast } from './forecast.ts';

export function suggestionsFor(forecast: Forecast): Warning[] {
  return forecast.handling ? [podReplacement(forecast), podNotKept(forecast)].flatMap((each) => each ?? []) : [];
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
