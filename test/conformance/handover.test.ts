import { beforeAll, describe, expect, test } from 'vitest';
import { AGENT, AGENT_NAMESPACE, Bundle, releasesIn } from '../support/agent.ts';
import { UNGUARDED } from '../support/controller.ts';
import { eventually } from '../support/eventually.ts';
import { fails, ok } from '../support/exec.ts';
import { configMaps, definition, deletionTimes, OTHER_AGENT, reported, useHandover } from '../support/handover.ts';
import {
  begin,
  claim,
  expectOutcome,
  FAILING_CLOSED,
  HISTORIES,
  type History,
  OLD,
  quiet,
  type Step,
  wantedAfter,
} from '../support/histories.ts';
import { HOME } from '../support/installation.ts';
import { configMap, deployment, grant, job, object, toYaml } from '../support/objects.ts';
import { bomb, bundlePayload, releaseRecord } from '../support/records.ts';
import { until } from '../support/until.ts';

const LIMITED = `system:serviceaccount:${AGENT_NAMESPACE}:limited`;

const { bed, installation, deployed } = useHandover();

async function expectUntouched({ space, bundle }, objects = ['new', 'old']) {
  await bundle.settled();
  expect(await configMaps(space)).toEqual(objects);
  expect(await releasesIn(space)).toContain('old');
}

describe.concurrent.each(['helm3', 'helm4'])('with %s as the agent', (tool) => {
  const [before, after] = [
    [configMap('shared'), configMap('old')],
    [configMap('shared'), configMap('new')],
  ];

  test('without jobgate, A: both copies run', async () => {
    const { space, rename } = await deployed([configMap('old')], { tool, namespace: UNGUARDED });
    await ok(rename([configMap('new')]));
    expect(await configMaps(space)).toEqual(['new', 'old']);
    expect(await releasesIn(space)).toEqual(['new', 'old']);
  });

  test('without jobgate, B: the new release is refused, and the sweep leaves nothing', async () => {
    const { space, bundle, rename } = await deployed(before, { tool, namespace: UNGUARDED });
    expect(await fails(rename(after))).toContain('invalid ownership metadata');
    await ok(bundle.sweep(space, 'old'));
    expect(await configMaps(space)).toEqual([]);
  });

  test('without jobgate, C: the sweep deletes what the new release adopted', async () => {
    const { space, bundle, rename } = await deployed(before, { tool, namespace: UNGUARDED });
    await ok(rename(after, { helm: { takeOwnership: true } }));
    await ok(bundle.sweep(space, 'old'));
    expect(await configMaps(space)).toEqual(['new']);
  });

  test('a release that moves to another namespace leaves nothing behind', async () => {
    const [ver1, ver2] = [await bed.space(), await bed.space()];
    const bundle = new Bundle(ver1, tool);
    const objects = [configMap('settings'), deployment('api')];
    for (const maxHistory of [2, 3]) {
      await ok(bundle.deploy({ space: ver1, release: 'release1', objects, helm: { maxHistory } }));
    }
    await ok(bundle.deploy({ space: ver2, release: 'release2', objects }));
    const contents = async (space) => [
      ...(await configMaps(space)),
      ...(await space.names('apps/v1', 'deployments')),
      ...(await releasesIn(space)),
    ];
    await eventually(() => contents(ver1), 10_000).toEqual([]);
    expect(await contents(ver2)).toEqual(['settings', 'api', 'release2']);
  });

  test('a rename keeps shared objects, removes the rest, and leaves the sweep nothing', async () => {
    const role = object('rbac.authorization.k8s.io/v1', 'ClusterRole', `shared-${tool}`);
    const { space, bundle, rename } = await deployed([...before, role], { tool });
    const uids = () =>
      Promise.all(
        [space.path('v1', 'configmaps/shared'), `/apis/rbac.authorization.k8s.io/v1/clusterroles/shared-${tool}`].map(
          async (path) => (await bed.api('GET', path)).metadata.uid,
        ),
      );
    const original = await uids();
    await ok(rename([...after, role]));
    expect(await reported(space, 'ReleaseRetired')).toBe(
      `retired release ${space.name}/old: deleted ConfigMap ${space.name}/old`,
    );
    expect(await fails(bundle.sweep(space, 'old'))).toContain('not found');
    expect(await configMaps(space)).toEqual(['new', 'shared']);
    expect(await uids()).toEqual(original);
  });
});

describe.concurrent('the BundleDeployment rule', () => {
  const named = (releaseName, helm = {}) => ({ helm: { releaseName, ...helm } });
  const handover = ({ metadata, spec }) => [
    metadata.annotations?.['jobgate.io/previous-release'],
    spec.options.helm?.takeOwnership,
  ];

  test('holds takeOwnership until the status names the new release', async () => {
    const bundle = new Bundle(await bed.space());
    await bundle.request({});
    expect(handover(await bundle.request(named('new')))).toEqual([`default/${bundle.id}`, true]);
    expect(handover(await bundle.request(named('new', { force: true })))).toEqual([`default/${bundle.id}`, true]);
    await bed.api('PATCH', `${bundle.path}/status`, { status: { release: 'default/new:1' } });
    await eventually(async () => handover(await bed.api('GET', bundle.path))).toEqual([undefined, undefined]);
  });

  test("leaves the bundle's own takeOwnership", async () => {
    const bundle = new Bundle(await bed.space());
    await bundle.request({});
    await bundle.request(named('new', { takeOwnership: true }));
    await bed.api('PATCH', `${bundle.path}/status`, { status: { release: 'default/new:1' } });
    await eventually(async () => handover(await bed.api('GET', bundle.path))).toEqual([undefined, true]);
  });

  test('changes nothing under helm.atomic, and says so', async () => {
    const space = await bed.space();
    const bundle = new Bundle(space);
    await bundle.request(named('old'));
    expect(handover(await bundle.request(named('new', { atomic: true })))).toEqual([undefined, undefined]);
    expect(await reported(space, 'ReleaseHandoverSkipped')).toContain('helm.atomic');
  });
});

describe.concurrent('an object of the old release is kept', () => {
  test('if the successor has it inside a List, or it belongs to someone else by now', async () => {
    const { space, rename } = await deployed(['listed', 'foreign', 'unmarked', 'old'].map((name) => configMap(name)));
    await ok(
      space.kubectl('annotate', 'configmap', 'foreign', '--overwrite', 'meta.helm.sh/release-namespace=elsewhere'),
    );
    await ok(space.kubectl('annotate', 'configmap', 'unmarked', 'meta.helm.sh/release-name-'));
    await ok(rename([{ apiVersion: 'v1', kind: 'List', items: [configMap('listed')] }]));
    await reported(space, 'ReleaseRetired');
    expect(await configMaps(space)).toEqual(['foreign', 'listed', 'unmarked']);
  });

  test('if it has a resource policy, in the manifest or live', async () => {
    const policy = { annotations: { 'helm.sh/resource-policy': 'keep' } };
    const { space, rename } = await deployed([configMap('declared', policy), configMap('live'), configMap('old')]);
    await ok(space.kubectl('annotate', 'configmap', 'declared', 'helm.sh/resource-policy-'));
    await ok(space.kubectl('annotate', 'configmap', 'live', 'helm.sh/resource-policy=keep'));
    await ok(rename([]));
    await reported(space, 'ReleaseRetired');
    expect(await configMaps(space)).toEqual(['declared', 'live']);
  });

  test.for(['old', 'new'])('if the %s release keeps resources, though the old record goes', async (keeper) => {
    const keeping = (release) => ({ annotations: { 'keep-resources': String(release === keeper) } });
    const { space, rename } = await deployed([configMap('old')], keeping('old'));
    await ok(rename([configMap('new')], keeping('new')));
    expect(await reported(space, 'ReleaseRetired')).toContain('the bundle keeps resources');
    expect(await configMaps(space)).toEqual(['new', 'old']);
    expect(await releasesIn(space)).toEqual(['new']);
  });

  test('if it is a CRD, a Namespace, a claim or a volume, and that is reported', async () => {
    const storage = { accessModes: ['ReadWriteOnce'] };
    const objects = [
      definition('keepsake'),
      object('v1', 'Namespace', 'keepsake'),
      object('v1', 'PersistentVolumeClaim', 'keepsake', {
        spec: { ...storage, resources: { requests: { storage: '1Gi' } } },
      }),
      object('v1', 'PersistentVolume', 'keepsake', {
        spec: { ...storage, capacity: { storage: '1Gi' }, hostPath: { path: '/data' } },
      }),
    ];
    const { space, rename } = await deployed(objects);
    await ok(rename([]));
    const message = await reported(space, 'ReleaseRetired');
    for (const { kind } of objects) expect(message).toContain(`kept ${kind} `);
    expect(await deletionTimes(space, objects)).toEqual(Array(4).fill(undefined));
  });
});

describe.concurrent('nothing is deleted', () => {
  const [old, fresh] = [[configMap('old')], [configMap('new')]];

  test('while the successor is pending, or once it has failed', async () => {
    const subject = await deployed(old);
    const hook = job({ outcome: 'run', annotations: { 'helm.sh/hook': 'post-install' } });
    const install = fails(subject.rename([...fresh, hook]));
    await subject.space.running();
    expect(await configMaps(subject.space)).toEqual(['new', 'old']);
    await subject.space.finish('fail');
    await install;
    await expectUntouched(subject);
  });

  test('by an upgrade, a rollback or a dry run', async () => {
    const subject = await deployed(old);
    const { space, bundle } = subject;
    await ok(bundle.deploy({ space, release: 'old', objects: old, helm: { maxHistory: 3 } }));
    await ok(bed.run('helm3', ['rollback', 'old', `--namespace=${space.name}`, `--kube-as-user=${AGENT}`]));
    await ok(subject.rename(fresh, { flags: ['--dry-run=server'] }));
    await expectUntouched(subject, ['old']);
  });

  test.for([
    ['by plain Helm', { annotations: { 'bundle-id': '' } }],
    ['for another agent', { annotations: { 'agent-namespace': 'other-fleet' }, user: OTHER_AGENT }],
  ])('%s', async ([, rollout]) => {
    const subject = await deployed(old, rollout);
    await ok(subject.rename(fresh, rollout));
    await expectUntouched(subject);
  });

  test("of the agent's own bundle", async () => {
    const subject = await deployed(old, { id: 'fleet-agent-local' });
    await ok(subject.rename(fresh));
    await expectUntouched(subject);
    expect((await bed.api('GET', subject.bundle.path)).spec.options.helm.takeOwnership).toBeUndefined();
  });

  test('if the old name now belongs to another bundle', async () => {
    const subject = await deployed(old);
    await ok(
      new Bundle(subject.space, 'helm3', 'newcomer').deploy({ space: subject.space, release: 'old', objects: old }),
    );
    await ok(subject.rename(fresh));
    await expectUntouched(subject);
  });

  test.for(['old', 'new'])('if someone else wrote the %s record', async (forged) => {
    const writer = (release) => ({ user: release === forged ? OTHER_AGENT : AGENT });
    const subject = await deployed(old, writer('old'));
    await ok(subject.rename(fresh, writer('new')));
    expect(await reported(subject.space, forged === 'new' ? 'ReleaseClaimIgnored' : 'ReleaseNotRetired')).toContain(
      OTHER_AGENT,
    );
    await expectUntouched(subject);
  });

  test.for([
    ['as failed', (record) => record, 'failed'],
    ['unlabelled at first', ({ metadata, ...rest }) => ({ ...rest, metadata: { name: metadata.name } }), 'deployed'],
  ])('if someone adds a record, %s, that gives a plain release to the bundle', async ([, disguise, status]) => {
    const subject = await deployed(old, { annotations: { 'bundle-id': '' } });
    const forged = releaseRecord('old', bundlePayload(subject.bundle.id, toYaml(old)), { revision: 2, status });
    // A second claim on the same release must not displace the first.
    const decoy = releaseRecord('old', bundlePayload(subject.bundle.id), { revision: 0, status });
    for (const record of [disguise(forged), forged, decoy]) await ok(subject.space.apply([record]));
    await ok(subject.rename(fresh));
    expect(await reported(subject.space, 'ReleaseNotRetired')).toContain("not Fleet's agent");
    await expectUntouched(subject);
  });

  test('if the old release has delete hooks and shares nothing', async () => {
    const subject = await deployed([...old, job({ annotations: { 'helm.sh/hook': 'pre-delete' } })]);
    await ok(subject.rename(fresh));
    expect(await reported(subject.space, 'ReleaseNotRetired')).toContain('delete hooks');
    await expectUntouched(subject);
    expect(await subject.space.jobs()).toEqual([]);
  });

  test('that the writer may not delete, until it may', async () => {
    const { space, bundle, rename } = await deployed(old);
    const permit = (...verbs) => ok(space.apply(grant(LIMITED, [{ apiGroups: [''], resources: ['*'], verbs }])));
    await permit('get', 'list', 'create', 'update');
    await until(() => ok(space.kubectl('auth', 'can-i', 'list', 'secrets', `--as=${LIMITED}`)));
    await ok(rename(fresh, { user: LIMITED }));
    expect(await reported(space, 'ReleaseNotRetired')).toContain(`"${LIMITED}" cannot delete`);
    expect(await releasesIn(space)).toEqual(['new', 'old']);
    expect(await configMaps(space)).toEqual(['new', 'old']);

    await permit('*');
    await bundle.settled();
    expect(await releasesIn(space)).toEqual(['new']);
  });

  test('if a kind of the old manifest cannot be discovered', async () => {
    const space = await bed.space();
    const bundle = new Bundle(space);
    await plant(space, bundle, [configMap('old'), object('gone.example.com/v1', 'Thing', 'thing')]);
    await ok(bundle.deploy({ space, release: 'new', objects: fresh }));
    expect(await reported(space, 'ReleaseNotRetired')).toContain('does not serve Thing');
    expect(await releasesIn(space)).toEqual(['new', 'old']);
  });

  test('that an old record lists but does not own', async () => {
    const [space, victim] = [await bed.space(), await bed.space()];
    const bundle = new Bundle(space);
    await ok(victim.apply([configMap('precious')]));
    await plant(space, bundle, [configMap('precious', { namespace: victim.name })]);
    await ok(bundle.deploy({ space, release: 'new', objects: fresh }));
    expect(await reported(space, 'ReleaseRetired')).toContain('deleted no object');
    expect(await configMaps(victim)).toEqual(['precious']);
  });

  test.for([
    ['corrupt', () => Buffer.from([0x1f, 0x8b, 1, 2, 3]), 'is corrupt'],
    ['oversized', bomb, 'unpacks past 16 MiB'],
  ])('for a payload that is %s, and the write is allowed', async ([, payload, cause]) => {
    const subject = await deployed(old);
    const write = (verb, status) =>
      ok(
        bed.run(
          'kubectl',
          [verb, '-f', '-', `--namespace=${subject.space.name}`, `--as=${AGENT}`],
          toYaml([releaseRecord('new', payload(), { status })]),
        ),
      );
    await write('create', 'pending-install');
    expect((await write('replace', 'deployed')).stderr).toContain(cause);
    await expectUntouched(subject, ['old']);
  });
});

function plant(space, bundle, objects) {
  const record = releaseRecord('old', bundlePayload(bundle.id, toYaml(objects)));
  return bed.api('POST', space.path('v1', 'secrets'), record, { 'impersonate-user': AGENT });
}

test.concurrent('going back to the first release retires the second', async () => {
  const hook = job({ annotations: { 'helm.sh/hook': 'pre-delete' } });
  const { space, bundle, rename } = await deployed([configMap('old'), hook]);
  await ok(rename([configMap('new')]));
  await reported(space, 'ReleaseNotRetired');
  await ok(bundle.deploy({ space, release: 'old', objects: [configMap('old')] }));
  await eventually(() => releasesIn(space)).toEqual(['old']);
  expect(await configMaps(space)).toEqual(['old']);
});

/** Takes a bundle through the steps of a history, with the stand-in agent. */
async function player(history: History, role = history.needsLocal ? 'local' : 'downstream') {
  const [space, home] = [
    await bed.space(role === 'control' ? UNGUARDED : {}),
    await bed.space(role === 'control' ? UNGUARDED : {}),
  ];
  const bundle = new Bundle(home, 'helm4');
  bundle.isLocal = role === 'local';
  const subject = { space, id: bundle.id, path: bundle.path, role };
  const original = await begin(history, space, () => ok(bundle.deploy({ space, ...OLD })));
  let [wanted, isAgentUp] = [OLD, true];
  const isWatched = () => installation.replicas.length > 0;
  const unwanted = async () => (await releasesIn(space)).filter((release) => release !== wanted?.release);

  async function take(step: Step) {
    if (step === 'delete bundle') {
      wanted = undefined;
      await bed.api('DELETE', bundle.path);
    } else if (typeof step === 'string') {
      isAgentUp = step !== 'agent down';
    } else {
      wanted = step;
      await bundle.ask({ space, ...step });
    }
    // The worse order: an agent that has just started sweeps before it deploys.
    if (step === 'sweep') {
      for (const release of await unwanted()) {
        await bundle.sweep(space, release);
        const mayEnd = isWatched() && (!wanted || (await releasesIn(space)).includes(wanted.release));
        if (mayEnd) await until(async () => !(await unwanted()).includes(release));
      }
    }
    if (isAgentUp && wanted && !(step === 'sweep' && wanted.flaw)) await bundle.reconcile();
    if (isWatched()) await quiet(subject);
  }

  return {
    async take(steps: Step[]) {
      for (const step of steps) await take(step);
    },
    check: () => expectOutcome(history, subject, original, () => wantedAfter(history) && bundle.reconcile()),
    subject,
  };
}

describe.concurrent('a rename that', () => {
  const play = async (history, role?) => {
    const { take, check } = await player(history, role);
    await take(history.steps);
    await check();
  };
  for (const history of HISTORIES.filter(({ outage }) => !outage)) test(history.name, () => play(history));
  test.for(HISTORIES.filter(({ name }) => /^(succeeds|fails and is reverted exactly)$/.test(name)))(
    '$name, without jobgate',
    (history) => play(history, 'control'),
  );
});

test('of two replicas, one does the retiring, and no payload reaches a log', async () => {
  const logs = installation.replicas.map(({ daemon }) => daemon.log());
  expect(logs.filter((log) => log.includes('"msg":"retired release'))).toHaveLength(1);
  expect(logs.join('')).not.toMatch(/H4sI|SDRzS|apiVersion/);
});

describe('through an outage', () => {
  const histories = HISTORIES.filter(({ outage }) => outage);
  let players;
  let deletions;
  beforeAll(async () => {
    players = await Promise.all(histories.map((history) => player(history)));
    const all = (stepsOf) => Promise.all(players.map(({ take }, index) => take(stepsOf(histories[index]))));
    await all(({ steps }) => steps);
    const { space } = await deployed([configMap('a'), claim('b'), claim('c')]);
    await ok(space.apply([claim('d')]));
    for (const replica of [...installation.replicas]) await installation.removeReplica(replica);
    await all(({ outage }) => outage.during);
    const attempt = (name, user) => space.kubectl('delete', name, `--as=${user}`);
    deletions = [
      await attempt('configmap/a', AGENT),
      await attempt('pvc/b', AGENT),
      await attempt('pvc/c', OTHER_AGENT),
      await attempt('pvc/d', AGENT),
    ];
    await installation.addReplica();
    await Promise.all(players.map(({ subject }) => quiet(subject)));
    await all(({ outage }) => ['agent up', ...outage.after]);
  });

  test("the agent's deletion of any claim waits, and no other does", () => {
    expect(deletions.map(({ code }) => code === 0)).toEqual([true, false, true, false]);
  });

  test("the refusal quotes the webhook's URL, whose token opens no other route", async () => {
    const { data } = await bed.api('GET', `/api/v1/namespaces/${HOME}/secrets/jobgate-certs`);
    expect(deletions[1].stderr).toMatch(/held-deletions\/\w+/);
    expect(deletions[1].stderr).not.toContain(atob(data.token));
  });

  for (const [index, { name }] of histories.entries())
    test.concurrent(`a rename that ${name}`, () => players[index].check());
});

test(`with failClosed=all, nothing is lost to a rename that ${FAILING_CLOSED.name}`, async () => {
  await installation.upgrade({ releases: { failClosed: 'all' } }, '--reuse-values');
  const { take, check, subject } = await player(FAILING_CLOSED);
  await take(FAILING_CLOSED.steps);
  await installation.removeReplica(installation.replicas[0]);
  await take(FAILING_CLOSED.outage.during);
  await installation.addReplica();
  await quiet(subject);
  await take(['agent up', ...FAILING_CLOSED.outage.after]);
  await check();
});

test("with failClosed=none, the agent's deletion of a claim does not wait for jobgate", async () => {
  const { space } = await deployed([claim('data')]);
  await installation.removeReplica(installation.replicas[0]);
  const deletion = () => space.kubectl('delete', 'pvc/data', `--as=${AGENT}`);
  expect(await fails(deletion())).toContain('held-deletions');
  await installation.upgrade({ releases: { failClosed: 'none' } }, '--reuse-values');
  await eventually(deletion).toMatchObject({ code: 0 });
});
