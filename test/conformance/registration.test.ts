import { describe, expect, test } from 'vitest';
import { Bundle, prepareAgent, releasesIn } from '../support/agent.ts';
import { fails, ok } from '../support/exec.ts';
import { tokenOf } from '../support/https.ts';
import { HOME, Installation } from '../support/installation.ts';
import { APPLY_SERVER_SIDE } from '../support/installers.ts';
import { configMap, fleet, job } from '../support/objects.ts';
import { mend } from '../support/remedy.ts';
import { useBed } from '../support/suite.ts';
import { until } from '../support/until.ts';

const bed = useBed(prepareAgent);

async function webhooks() {
  const { stdout } = await ok(
    bed.kubectl('get', 'mutatingwebhookconfigurations,validatingwebhookconfigurations', '--output=json'),
  );
  return JSON.parse(stdout).items.flatMap((configuration) => configuration.webhooks ?? [{ name: 'none' }]);
}

test('--register-url registers the rules that are on, with the token, and removes them on exit', async () => {
  const server = await bed.register();
  const routes = ['mutate/jobs', 'mutate/hooks', 'mutate/pods', 'validate/jobs', 'validate/gitrepos'];
  expect(
    (await webhooks()).map(({ failurePolicy, clientConfig }) => `${failurePolicy} ${clientConfig.url}`).sort(),
  ).toEqual(routes.map((route) => `Ignore ${server.url}/${route}/${tokenOf(server)}`).sort());
  expect(await server.daemon.stop('SIGTERM')).toBe(0);
  expect(await webhooks()).toEqual([]);
  expect(server.daemon.log()).not.toContain(tokenOf(server));
});

test("the configuration that a killed --register-url leaves is removed by audit's remedy", async () => {
  await (await bed.register()).daemon.stop('SIGKILL');
  // Stands in for the time that the Lease takes to expire.
  await ok(bed.kubectl('delete', 'lease/jobgate', `--namespace=${HOME}`, '--ignore-not-found'));
  const [finding] = await bed.findings();
  expect(finding.problem).toContain('none is running');
  await mend(bed, finding);
  expect([await bed.findings(), await webhooks()]).toEqual([[], []]);
});

describe('in warn mode', () => {
  let server;

  test('a Job is neither renamed nor replaced', async () => {
    server = await bed.register(['--migrations=warn', '--gitrepos=warn', '--releases=warn']);
    const space = await bed.space();
    expect((await ok(space.apply([job()]))).stderr).toMatch(/warn mode.*runs as db-migrate-/);
    await space.ran();
    expect(await fails(APPLY_SERVER_SIDE.deploy(space, [job({ image: 'shop:2' })]))).toContain('field is immutable');
    expect(await space.jobs()).toMatchObject([{ metadata: { name: 'db-migrate' } }]);
    expect(await space.started()).toEqual(['shop:1']);
  });

  test('a GitRepo status is let through', async () => {
    const space = await bed.space();
    await ok(space.apply([fleet('GitRepo', 'app', { spec: { repo: 'https://git.example.com/app' } })]));
    const write = space.writeStatus({ commit: 'c1' });
    expect((await ok(write)).stderr).toMatch(/warn mode.*does not exist/);
  });

  test('a second release is reported, and nothing is changed', async () => {
    const space = await bed.space();
    const bundle = new Bundle(space);
    for (const release of ['old', 'new']) await ok(bundle.deploy({ space, release, objects: [configMap(release)] }));
    await until(() => server.daemon.log().includes(`"others":["${space.name}/old"]`));
    expect(await releasesIn(space)).toEqual(['new', 'old']);
    expect(await bundle.notes()).toEqual([]);
    expect((await bed.api('GET', bundle.path)).spec.options.helm).toEqual({ releaseName: 'new' });
    await server.daemon.stop('SIGTERM');
  });
});

test('--register-url will not take over an installation', async () => {
  await new Installation(bed).install({}, 0);
  await expect(bed.register()).rejects.toThrow('belongs to an installation inside the cluster');
  expect((await webhooks())[0].clientConfig.service.name).toBe('jobgate');
});
