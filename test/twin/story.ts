// A history in words.
import { stateOf } from '../support/space.ts';
import type { Manifest } from './histories.ts';
import { describeRun, type Scene, type Turn } from './invariants.ts';
import type { Side } from './side.ts';

const WEATHER = {
  down: 'while jobgate is down',
  crashes: 'and then jobgate crashes',
  paused: 'while the leader is paused',
};

function listed(settings: object): string {
  const given = Object.entries(settings).filter(([, value]) => value !== undefined && value !== false);
  return given.map(([key, value]) => `${key}=${value}`).join(' ') || 'none';
}

function describeManifest({ image, env, cpu, chartVersion, script, hasTtl, hasJob }: Manifest): string {
  if (!hasJob) return 'a chart without the Job';
  return `shop:${image}${env && `+${env}`} (cpu ${cpu}, app-${chartVersion}, script ${script}${hasTtl ? ', a TTL' : ''})`;
}

function describeMove({ move, manifest, policies }: Turn): string {
  const content = describeManifest(manifest);
  const words = {
    deploy: `deploy ${content}, changing ${move.edit}${move.refused ? `, with a refused ${move.refused}` : ''}`,
    'deploy atomically': `deploy ${content} with --atomic`,
    'roll back': `roll back to ${content}`,
    'drop the Job': `deploy ${content}`,
    uninstall: 'uninstall',
    'time out': `deploy ${content} with --atomic, which times out`,
    race: `deploy ${content} twice at once`,
    skip: `skip the run, and kill the command before its write ${move.write}`,
    'delete the namespace': 'delete the namespace',
    restore: `lose everything and restore a backup${move.elsewhere ? ' into another namespace' : ''}`,
    'switch policies': `set the policies to ${listed(policies)}`,
    'end the run': `let what is running ${move.outcome}`,
  };
  return words[move.do];
}

function describeEffects(side: Side, { number }: Turn, result): string {
  const effects = side.runs.flatMap((run) => [
    ...(run.from === number ? [`started ${describeRun(run)}`] : []),
    ...(run.to === number ? [`${run.work} ${run.state}`] : []),
  ]);
  const error = result?.code && result.output.trim().split('\n').at(-1).slice(-110);
  return [...(error ? [`the command failed (…${error})`] : []), ...effects].join('; ') || 'nothing';
}

export function tell({ setup: { installer, policies, ...setup }, twin, gated, turns }: Scene): string {
  const steps = turns.flatMap((turn) => {
    const api = turn.api !== 'well' && `while the API server is ${turn.api}`;
    const late = turn.caughtUpWith ? `repeated step ${turn.caughtUpWith.number}; ` : '';
    return [
      `${String(turn.number).padStart(2)}. ${[describeMove(turn), api, typeof turn.weather === 'number' ? `and jobgate is killed before its write ${turn.weather}` : WEATHER[turn.weather]].filter(Boolean).join(', ')}`,
      `      twin:  ${late}${describeEffects(twin, turn, turn.results?.twin)}`,
      `      gated: ${describeEffects(gated, turn, turn.results?.gated)}`,
    ];
  });
  const jobs = ({ jobs }: Side) =>
    jobs.map((job) => `${job.metadata.name} ${job.metadata.labels?.['jobgate.io/role'] ?? 'declared'} ${stateOf(job)}`);
  return [
    `${installer}, with ${listed(setup)}. Policies: ${listed(policies)}.`,
    ...steps,
    `Jobs of the twin: ${jobs(twin).join(', ') || 'none'}. Gated: ${jobs(gated).join(', ') || 'none'}.`,
  ].join('\n');
}
