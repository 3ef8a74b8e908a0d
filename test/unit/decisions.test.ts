import { describe, expect, test } from 'vitest';
import { known } from '../../src/cluster/lookup.ts';
import { restsOnHint } from '../../src/migrations/decide/hints.ts';
import { plan } from '../../src/migrations/decide/plan.ts';
import { policyOf } from '../../src/migrations/decide/policy.ts';
import { requesterOf } from '../../src/migrations/decide/requester.ts';
import { reasonToKeepName } from '../../src/migrations/decide/strategy.ts';
import { BLANK_FACTS } from '../../src/migrations/decide/write.ts';
import { contentHash } from '../../src/migrations/model/content/hash.ts';
import { verdictOn } from '../../src/migrations/report/verdict.ts';
import { applyPatch } from '../support/https.ts';
import { job } from '../support/objects.ts';
import {
  BY_APPLY,
  BY_HELM,
  FAILED,
  FORBIDDEN,
  lineage,
  NOW,
  orphan,
  record,
  recordsOf,
  run,
  SETTINGS,
} from '../support/runs.ts';

const upgrading = [record(2, 'pending-upgrade'), record(1, 'deployed')];
const rollingBack = [record(4, 'pending-rollback')];
const hashOf = (image) => contentHash(job({ image }));

function situation(
  manifest,
  { jobs = [], records = [], policy = {}, requester = {}, isDryRun = false, recognition = 'migration', old, ...facts },
) {
  const ref = { namespace: 'shop', name: manifest.metadata.name };
  return [
    {
      job: manifest,
      old,
      ref,
      requester,
      recognition: { is: recognition, handled: true },
      isDryRun,
      now: NOW,
      id: 'review-1',
    },
    {
      ...BLANK_FACTS,
      namespace: known({ metadata: {} }),
      policy: { ...policyOf(manifest), ...policy },
      lineage: known(lineage(jobs, records)),
      records: recordsOf(records),
      watchingManagers: SETTINGS.watchingManagers,
      canHold: true,
      ...facts,
    },
  ];
}

/** As in `held run`, `waiting receipt` or `done placeholder`. */
function shapeOf({ metadata: { labels, annotations }, spec }) {
  const role = labels['jobgate.io/role'] ?? 'run';
  const hold = annotations['jobgate.io/hold'];
  if (role === 'run') return spec.parallelism === 0 ? `run held for ${hold}` : 'run';
  return `${spec.completions === 0 ? '' : 'waiting '}${annotations['jobgate.io/done'] && role !== 'receipt' ? 'done ' : ''}${role}`;
}

describe('a new Job', () => {
  const ran = run(1, { revision: 1 });
  const other = run(1, { image: 'shop:0', state: 'Running', revision: 1 });
  const running = { jobs: [other], records: upgrading };
  const queue = { concurrency: 'Queue' };
  const behind = (image, notes = {}) => run(2, { image, state: 'Queued', revision: 1, notes });

  test.for([
    { name: 'with no earlier run', is: 'run' },
    { name: 'with no earlier run, under Queue', policy: queue, is: 'run held for queue' },
    {
      name: 'that Kueue queues, under Queue',
      policy: queue,
      options: { labels: { 'kueue.x-k8s.io/queue-name': 'q' } },
      is: 'run',
    },
    {
      name: 'in a rollback to the running content',
      jobs: [run(1, { state: 'Running', revision: 3 })],
      records: rollingBack,
      is: 'receipt',
    },
    { name: 'after other content', jobs: [run(2, { image: 'shop:2' }), run(1)], by: BY_APPLY, is: 'run' },
    { name: 'after a failed run', jobs: [run(1, { state: 'Failed' })], by: BY_APPLY, is: 'run' },
    { name: 'after a run that succeeded', jobs: [run(1)], by: BY_APPLY, is: 'receipt' },
    { name: 'during its own run', jobs: [run(1, { state: 'Running' })], by: BY_APPLY, is: 'waiting receipt' },
    { name: 'from kubectl create', jobs: [run(1)], by: {}, is: 'run' },
    {
      name: 'after a superseded run',
      jobs: [run(1, { notes: { isSuperseded: true } })],
      by: BY_APPLY,
      is: 'run',
    },
    { name: 'after a race with other content', jobs: [run(1), run(1, { image: 'shop:2' })], by: BY_APPLY, is: 'run' },
    { name: 'after a receipt', jobs: [run(2, { role: 'receipt', standsFor: 1 }), run(1)], by: BY_APPLY, is: 'receipt' },
    {
      name: 'after a receipt whose run is gone',
      jobs: [run(2, { role: 'receipt', standsFor: 1 })],
      by: BY_APPLY,
      is: 'run',
    },
    { name: 'after a placeholder', jobs: [run(2, { role: 'placeholder' }), run(1)], by: BY_APPLY, is: 'run' },
    {
      name: 'after a placeholder that is done',
      jobs: [run(1, { role: 'placeholder', notes: { counts: 'as done' } })],
      by: BY_APPLY,
      is: 'receipt',
    },
    { name: 'in the next Helm revision', jobs: [ran], records: upgrading, is: 'receipt' },
    { name: 'after its record was pruned', jobs: [ran], records: [upgrading[0]], is: 'receipt' },
    {
      name: 'after a revision that jobgate did not see',
      jobs: [ran],
      records: [record(3, 'pending-upgrade'), record(2)],
      is: 'run',
    },
    { name: 'in an install', jobs: [ran], records: [record(2, 'pending-install'), record(1)], is: 'run' },
    {
      name: 'in a release installed anew',
      jobs: [ran],
      records: [upgrading[0], record(1, 'deployed', 'another')],
      is: 'run',
    },
    {
      name: 'during its own run, without evidence',
      jobs: [run(1, { state: 'Running' })],
      records: upgrading,
      is: 'waiting done placeholder',
    },
    { name: 'beside a running container', ...running, is: 'refused' },
    { name: 'beside one, in a dry run', ...running, isDryRun: true, is: 'run' },
    {
      name: "beside one, in Flux's dry run",
      ...running,
      isDryRun: true,
      requester: { client: 'kustomize-controller' },
      is: 'refused',
    },
    { name: 'beside one, under Queue', ...running, policy: queue, is: 'run held for queue' },
    {
      name: 'beside one, under Queue, with a deadline',
      ...running,
      policy: queue,
      options: { spec: { activeDeadlineSeconds: 60 } },
      is: 'run held for queue',
    },
    {
      name: 'beside one, under Queue, without leave to release it',
      ...running,
      policy: queue,
      canHold: false,
      is: 'refused',
    },
    {
      name: 'beside one, under Replace',
      ...running,
      policy: { concurrency: 'Replace' },
      is: 'run held for queue',
      stops: 1,
    },
    {
      name: "beside one, under Replace, without Helm's records",
      jobs: [other],
      policy: { concurrency: 'Replace' },
      is: 'refused',
    },
    {
      name: 'beside a stuck run',
      jobs: [run(1, { image: 'shop:0', state: 'Starting' })],
      is: 'run held for queue',
      stops: 1,
    },
    {
      name: 'beside a terminating pod',
      jobs: [run(1, { image: 'shop:0', state: 'Terminating' })],
      is: 'run held for queue',
    },
    {
      name: 'behind a queued run',
      jobs: [behind('shop:2'), other],
      records: upgrading,
      policy: queue,
      is: 'run held for queue',
      stops: 1,
    },
    { name: 'that is queued already', jobs: [behind('shop:1'), other], records: upgrading, is: 'waiting receipt' },
    {
      name: 'that is running, with another queued',
      jobs: [behind('shop:2'), run(1, { state: 'Running' })],
      records: upgrading,
      is: 'waiting done placeholder',
    },
    { name: 'in a rollback, beside a running container', jobs: [other], records: rollingBack, is: 'placeholder' },
    {
      name: 'in a rollback to content that never ran',
      jobs: [behind('shop:2', { displaced: [hashOf('shop:1')] }), other],
      records: rollingBack,
      policy: { rollback: 'Skip' },
      is: 'run held for queue',
      stops: 1,
    },
    {
      name: 'in a rollback, under Skip',
      jobs: [run(1, { image: 'shop:0' })],
      records: rollingBack,
      policy: { rollback: 'Skip' },
      is: 'done placeholder',
    },
    { name: 'beside an orphan of its own content', jobs: [orphan(1)], keepsName: true, is: 'waiting done placeholder' },
    { name: 'when its runs cannot be listed', lineage: FAILED, is: 'run held for facts' },
    { name: 'when they cannot, and it keeps its name', lineage: FAILED, keepsName: true, is: 'run held for facts' },
    { name: 'when they may not be listed', lineage: FORBIDDEN, keepsName: true, is: 'run' },
    { name: 'when its records cannot be read', jobs: [ran], records: FAILED, is: 'run held for facts' },
    {
      name: 'of another release',
      jobs: [run(1, { revision: 1, annotations: { ...BY_HELM, 'meta.helm.sh/release-name': 'other' } })],
      records: upgrading,
      is: 'refused',
    },
    {
      name: 'whose run a controller suspended',
      jobs: [run(1, { state: 'Suspended', spec: { suspend: true }, notes: { origin: { reason: 'first run' } } })],
      by: BY_APPLY,
      is: 'waiting receipt',
    },
    {
      name: 'with an ignored change',
      jobs: [run(1)],
      by: BY_APPLY,
      options: { podLabels: { a: 'b' } },
      policy: { ignore: ['labels'] },
      is: 'receipt',
    },
    {
      name: 'with one, after a failure',
      jobs: [run(1, { state: 'Failed' })],
      by: BY_APPLY,
      options: { podLabels: { a: 'b' } },
      policy: { ignore: ['labels'] },
      is: 'run',
    },
    {
      name: 'with new inputs',
      jobs: [run(1, { notes: { inputs: { sql: 'a' } } })],
      by: BY_APPLY,
      inputs: { sql: 'b' },
      is: 'run',
    },
    {
      name: 'with new inputs, during its run',
      jobs: [run(1, { state: 'Running', notes: { inputs: { sql: 'a' } } })],
      by: BY_APPLY,
      inputs: { sql: 'b' },
      is: 'run held for queue',
    },
    { name: 'with inputs that were never recorded', jobs: [run(1)], by: BY_APPLY, inputs: { sql: 'b' }, is: 'receipt' },
  ])('$name becomes: $is', ({ name: _, by = BY_HELM, options, is, stops = 0, keepsName = false, ...given }) => {
    const manifest = job({ annotations: by, ...options });
    const policy = { ...given.policy, strategy: keepsName ? 'replace' : 'suffix' };
    const [write, facts] = situation(manifest, { ...given, policy, hasCluster: false });
    const planned = plan(write, facts);
    const verdict = verdictOn(planned, write, facts);
    expect(verdict.outcome === 'refused' ? 'refused' : shapeOf(applyPatch(manifest, verdict.patch))).toBe(is);
    expect(planned.decision?.stops ?? []).toHaveLength(stops);
  });
});

describe("a plan from the API server's cache", () => {
  const ran = run(1, { revision: 1 });
  const live = run(1, { keepsName: true });

  test.for([
    { name: 'for a first run', is: 'yes' },
    { name: 'for new content', jobs: [run(1, { image: 'shop:0' })], is: 'yes' },
    { name: "for Helm's receipt", jobs: [ran], is: 'if confirmed' },
    { name: "for kubectl's receipt", jobs: [run(1)], by: BY_APPLY, is: 'no' },
    {
      name: 'that lacks the Job of the revision before',
      jobs: [ran],
      records: [record(3, 'pending-upgrade'), record(2)],
      is: 'no',
    },
    { name: "that lacks Helm's pending record", records: [record(1, 'deployed')], is: 'no' },
    { name: 'for a retry', jobs: [run(1, { state: 'Failed', revision: 1 })], is: 'no' },
    { name: 'beside a run', jobs: [run(1, { image: 'shop:0', state: 'Running' })], is: 'no' },
    { name: 'that still has a deleted Job', jobs: [live], is: 'no' },
    { name: 'for an update of the Job that it has', jobs: [live], old: live.job, is: 'yes' },
    {
      name: 'for an update of a later version',
      jobs: [live],
      old: { ...live.job, metadata: { ...live.job.metadata, resourceVersion: '2' } },
      is: 'no',
    },
  ])('$name: $is', ({ name: _, by = BY_HELM, is, ...given }) => {
    const [write, facts] = situation(job({ annotations: by }), { records: upgrading, ...given });
    expect(restsOnHint(plan(write, facts), write, facts)).toBe(is);
  });
});

describe('a Job keeps its name', () => {
  const created = (manager) => ({ metadata: { managedFields: [{ manager, operation: 'Update' }] } });

  test.for([
    { name: 'from kubectl', client: 'kubectl-client-side-apply', is: undefined },
    { name: 'from Helm', client: 'helm', by: BY_HELM, is: undefined },
    { name: 'from Argo CD with Replace=true', client: 'argocd-application-controller', is: 'watched' },
    {
      name: 'from Argo CD, even under strategy: suffix',
      client: 'argocd-controller',
      policy: { strategy: 'suffix' },
      is: 'watched',
    },
    ...['HashiCorp', 'pulumi-kubernetes-8f2a', 'kapp', 'zarf'].map((client) => ({
      name: `from ${client}`,
      client,
      wasRenamed: true,
      is: 'watched',
    })),
    {
      name: 'from Tilt',
      client: 'kubectl-client-side-apply',
      labels: { 'app.kubernetes.io/managed-by': 'tilt' },
      is: 'watched',
    },
    {
      name: 'from Skaffold',
      client: 'kubectl-client-side-apply',
      labels: { 'skaffold.dev/run-id': '1' },
      is: 'watched',
    },
    { name: 'from werf', client: 'helm', by: { ...BY_HELM, 'werf.io/version': '2' }, is: 'watched' },
    { name: 'outside Helm, under suffix-for-helm', policy: { strategy: 'suffix-for-helm' }, is: 'policy' },
    { name: 'unless it was renamed before', policy: { strategy: 'suffix-for-helm' }, wasRenamed: true, is: undefined },
    { name: 'from an unknown client', client: 'deployer', is: 'unknown client' },
    { name: 'from one whose Jobs were renamed before', client: 'deployer', wasRenamed: true, is: undefined },
    { name: 'from one that asks for a suffix', client: 'deployer', policy: { strategy: 'suffix' }, is: undefined },
    ...['migrate-7', 'migrate-20260101', 'migrate-v1-2-3', 'migrate-x7k2p'].map((jobName) => ({
      name: `named ${jobName} by Helm`,
      jobName,
      by: BY_HELM,
      is: 'varies',
    })),
    { name: 'named oauth2-migrate by Helm', jobName: 'oauth2-migrate', by: BY_HELM, is: undefined },
    { name: 'named migrate-7 by kubectl', jobName: 'migrate-7', is: undefined },
    { name: 'without a Helm record', by: BY_HELM, records: [], is: 'no record' },
    { name: 'when a first lookup of waiters fails', waiter: FAILED, is: 'lookup failed' },
    { name: 'when a later one does', waiter: FAILED, wasRenamed: true, is: undefined },
    { name: 'for a waiter', waiter: known('Deployment/api'), is: 'waiter' },
    { name: 'for one that comes after a rename', waiter: known('Deployment/api'), wasRenamed: true, is: undefined },
    { name: 'recognised by a wider word', recognition: 'wider match', is: 'wider match' },
  ])('$name: $is', ({ name: _, client, jobName, by, labels, is, wasRenamed, ...given }) => {
    const requester = requesterOf({}, client ? created(client) : job());
    const facts = { requester, records: upgrading, jobs: wasRenamed ? [run(1)] : [], ...given };
    expect(reasonToKeepName(...situation(job({ name: jobName, labels, annotations: by }), facts))?.is).toBe(is);
  });
});

describe('an update', () => {
  const live = (options = {}) => run(2, { keepsName: true, annotations: BY_APPLY, ...options });
  const setImage = (job) => {
    job.spec.template.spec.containers[0].image = 'shop:2';
  };
  const setLabel = (job) => {
    job.spec.template.metadata = { labels: { version: '2' } };
  };
  const setSpec = (fields) => (job) => Object.assign(job.spec, fields);
  const annotate = (annotations) => (job) => Object.assign(job.metadata.annotations, annotations);
  const affinity = (term) => ({
    affinity: { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: 'zone', ...term }] } },
  });
  const queue = { concurrency: 'Queue' };

  test.for([
    { name: 'that changes nothing', is: 'kept as run' },
    { name: 'of a mutable field', edit: setSpec({ backoffLimit: 3 }), is: 'kept as run' },
    { name: 'of the image', edit: setImage, is: 'replaced by run held for commit' },
    { name: 'of the image, without leave to release', edit: setImage, canHold: false, is: 'replaced by run' },
    {
      name: 'of a field that is newer than jobgate',
      edit: setSpec({ scheduling: {} }),
      is: 'replaced by run held for commit',
    },
    {
      name: 'that adds an empty selector',
      old: live({ pod: affinity({}) }),
      edit: (job) => Object.assign(job.spec.template.spec, affinity({ namespaceSelector: {} })),
      is: 'replaced by run held for commit',
    },
    {
      name: 'that gives a suspended Job pod affinity',
      old: live({ state: 'Suspended', spec: { suspend: true } }),
      edit: (job) => Object.assign(job.spec.template.spec, affinity({})),
      is: 'replaced by run held for commit',
    },
    {
      name: 'that sets jobgate.io/rerun',
      edit: annotate({ 'jobgate.io/rerun': '1' }),
      is: 'replaced by run held for commit',
    },
    {
      name: 'that removes it',
      old: live({ annotations: { 'jobgate.io/rerun': '1' } }),
      edit: annotate({ 'jobgate.io/rerun': undefined }),
      is: 'kept as run',
    },
    { name: 'during a run', old: live({ state: 'Running' }), edit: setImage, is: 'refused' },
    {
      name: 'during a run, under Queue',
      old: live({ state: 'Running' }),
      edit: setImage,
      policy: queue,
      is: 'orphaned for run held for commit',
    },
    {
      name: 'during a run that needs more pods',
      old: live({ state: 'Running', spec: { completions: 2 } }),
      edit: setImage,
      policy: queue,
      is: 'refused',
    },
    {
      name: 'during a run, under Replace',
      old: live({ state: 'Running' }),
      edit: setImage,
      policy: { concurrency: 'Replace' },
      is: 'orphaned for run held for commit',
    },
    {
      name: 'by a rollback during a run',
      old: live({ state: 'Running' }),
      edit: setImage,
      records: rollingBack,
      is: 'orphaned for placeholder',
    },
    {
      name: 'by a rollback that cannot orphan',
      old: live({ state: 'Running', spec: { completions: 2 } }),
      edit: setImage,
      records: rollingBack,
      is: 'kept as run',
    },
    {
      name: 'after a failure, under Keep',
      old: live({ state: 'Failed' }),
      edit: setImage,
      policy: { 'failed-pods': 'Keep' },
      is: 'orphaned for run held for commit',
    },
    {
      name: 'that undoes a hold',
      old: live({ state: 'Queued' }),
      edit: setSpec({ parallelism: 1 }),
      is: 'kept as run held for queue',
    },
    { name: 'that commits a successor', old: live({ state: 'Queued', hold: 'commit' }), is: 'kept as run' },
    {
      name: 'that commits one behind an orphan',
      old: live({ state: 'Queued', hold: 'commit' }),
      others: [orphan(1, { image: 'shop:0' })],
      is: 'kept as run held for queue',
    },
    {
      name: 'by a bystander, of a successor that is not committed',
      old: live({ state: 'Queued', hold: 'commit', notes: { origin: { requester: 'ci' } } }),
      requester: { client: 'labeller', username: 'bot' },
      is: 'kept as run held for commit',
    },
    { name: "of a rollback's placeholder", old: live({ role: 'placeholder' }), is: 'replaced by run held for commit' },
    {
      name: 'of it while the orphan runs',
      old: live({ role: 'placeholder' }),
      others: [orphan(1, { image: 'shop:0' })],
      is: 'kept as placeholder',
    },
    {
      name: 'of a placeholder that is done',
      old: live({ role: 'placeholder', notes: { counts: 'as done' } }),
      is: 'kept as done placeholder',
    },
    { name: 'of what is ignored', edit: setLabel, policy: { ignore: ['labels'] }, is: 'orphaned for done placeholder' },
    {
      name: 'of it during a run',
      old: live({ state: 'Running' }),
      edit: setLabel,
      policy: { ignore: ['labels'] },
      is: 'orphaned for waiting done placeholder',
    },
    {
      name: 'of it after a failure',
      old: live({ state: 'Failed' }),
      edit: setLabel,
      policy: { ignore: ['labels'] },
      is: 'replaced by run held for commit',
    },
    {
      name: 'of the inputs during a run',
      old: live({ state: 'Running', notes: { inputs: { sql: 'a' } } }),
      inputs: { sql: 'b' },
      is: 'orphaned for run held for commit',
    },
    {
      name: 'of the inputs, in the diff of a client-side Argo CD',
      old: live({ notes: { inputs: { sql: 'a' } } }),
      inputs: { sql: 'b' },
      isDryRun: true,
      requester: { isArgoCd: true },
      is: 'kept as run',
    },
    { name: 'when the runs cannot be listed', edit: setImage, lineage: FAILED, is: 'unchecked' },
  ])('$name is $is', ({ name: _, old = live(), others = [], edit = () => {}, is, ...given }) => {
    expect(outcomeOf(old, others, edit, given).is).toBe(is);
  });

  test.for([{ suspend: true }, { parallelism: 0 }, { completions: 0 }])('a successor does not inherit %j', (spec) => {
    const { successor } = outcomeOf(live({ state: 'Suspended', spec }), [], setImage, { canHold: false });
    expect(successor.spec).not.toMatchObject(spec);
  });

  test('but keeps a pause that its manifest states', () => {
    const annotations = { 'kubectl.kubernetes.io/last-applied-configuration': '{"spec":{"suspend":true}}' };
    const old = live({ state: 'Suspended', spec: { suspend: true }, annotations });
    expect(outcomeOf(old, [], setImage, {}).successor.spec.suspend).toBe(true);
  });

  function outcomeOf(old, others, edit, given) {
    const edited = structuredClone(old.job);
    edit(edited);
    const manifest = JSON.parse(JSON.stringify(edited));
    const [write, facts] = situation(manifest, { jobs: [old, ...others], old: old.job, ...given });
    const planned = plan(write, facts);
    const verdict = verdictOn(planned, write, facts);
    if (verdict.outcome === 'refused' || verdict.outcome === 'unchecked') return { is: verdict.outcome };
    const answer = applyPatch(manifest, verdict.patch);
    expect(answer.spec.template, 'the API server accepts no other template').toEqual(old.job.spec.template);
    if (planned.do !== 'replace') return { is: `kept as ${shapeOf(answer)}` };
    const { orphans, replacement: successor } = planned;
    return { is: `${orphans ? 'orphaned for' : 'replaced by'} ${shapeOf(successor)}`, successor };
  }
});
