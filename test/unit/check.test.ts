import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import yaml from 'js-yaml';
import { describe, expect, test } from 'vitest';
import { contentHash } from '../../src/migrations/content/hash.ts';
import { jobgate, ok } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { configMap, deployment, job, toYaml } from '../support/objects.ts';

const folder = useFolders();
const HASH = contentHash(job());
const YAML = yaml.dump(job());
const LONG = `a: &a ${'x'.repeat(50_000)}\n`;
const ALIASES = Array(15_000).fill('*a').join();

async function check(input, ...flags) {
  const { code, stdout, stderr } = await jobgate(['check', '-', '--output=json', ...flags], { input });
  return { code, stderr, ...JSON.parse(stdout) };
}

describe.concurrent('check', () => {
  test('says for each Job what would happen, and why', async () => {
    const input = toYaml([
      job(),
      job({ name: 'schema' }),
      deployment('api', { args: ['schema'] }),
      job({ name: 'backup' }),
    ]);
    expect((await ok(jobgate(['check', '-'], { input }))).stdout).toBe(`Job db-migrate (<stdin>:2)
  handled     yes: its name says "migrate"
  hash        ${HASH}
  runs as     db-migrate-${HASH}

Job schema (<stdin>:4)
  handled     yes: its name says "schema"
  hash        ${contentHash(job({ name: 'schema' }))}
  runs as     schema-${contentHash(job({ name: 'schema' }))}
  awaited by  Deployment/api

Job backup (<stdin>:8)
  handled     no: nothing marks it as a migration; label it jobgate.io/migration=true if it is one

Suggestion no-wait: Deployment api (<stdin>:6)
  problem     It has the image of the migration db-migrate, and its new pods start before that has run.
  cure        Give its pod template the label jobgate.io/wait-for: db-migrate

Warning waiter: Job schema (<stdin>:4)
  problem     Deployment/api names this Job. If it waits for the Job, a pod that starts before the Job is replaced sees the earlier run's success, and goes on too soon.
  cure        Give the waiting pods the label jobgate.io/wait-for, which holds them until the migration has succeeded.

Warning unhandled-job: Job backup (<stdin>:8)
  problem     It is not handled, so a change to its template fails as immutable, and the whole upgrade with it.
  cure        If it is safe to run again, annotate its Namespace with jobgate.io/jobs=All, which needs no change to the chart, or label it jobgate.io/migration: "true". If not, make it a hook, or label it "false" to leave it as it is.

Take these steps, unless you have already:
  kubectl label namespace NAMESPACE jobgate.io/migrations=enabled
  in the pod template of Deployment/api, add the label jobgate.io/wait-for: db-migrate

3 Jobs, 2 handled. 2 warnings.
`);
  });

  test('says which Jobs are migrations, and which only look like one', async () => {
    const hook = (events) => ({ annotations: { 'helm.sh/hook': events } });
    const { jobs } = await check(
      toYaml([
        job(hook('pre-upgrade')),
        job({ name: 'schema', ...hook('post-upgrade,post-delete') }),
        job({ name: 'seeder' }),
        job({ name: 'setup', ...hook('test') }),
        job({ name: 'backup' }),
      ]),
    );
    expect(jobs.map(({ migration }) => migration)).toEqual(['yes', 'yes', 'maybe', 'no', 'no']);
    expect(jobs[2].reason).toMatch(/may be a migration, .*"seeder"; label it jobgate.io\/migration=true/);
  });

  test.for([
    ['comments and empty documents', `# top\n---\n---\n# nothing\n--- # Source: x\n${YAML}...\n---\n`],
    ['a directive', `%YAML 1.1\n---\n${YAML}`],
    ['CRLF and a BOM', `\ufeff---\n${YAML}`.replaceAll('\n', '\r\n')],
    ['UTF-16 from PowerShell', Buffer.from(`\ufeff${YAML}`, 'utf16le')],
    ['big-endian UTF-16', Buffer.from(`\ufeff${YAML}`, 'utf16le').swap16()],
    ['JSON with tabs', JSON.stringify(job(), null, '\t')],
    ['a stream of JSON', JSON.stringify(configMap('a')) + JSON.stringify(job())],
    ['a List with a misspelt kind', yaml.dump({ apiVersion: 'v1', kind: 'list', items: [job()] })],
    ['a List', yaml.dump({ apiVersion: 'v1', kind: 'List', items: [configMap('a'), job()] })],
    [
      'a JobList',
      JSON.stringify({
        apiVersion: 'batch/v1',
        kind: 'JobList',
        items: [{ ...job(), kind: undefined, apiVersion: undefined }],
      }),
    ],
    ["Helm's words on pulling a chart", `Pulled: example.com/app:1\nDigest: sha256:00\n---\n${YAML}`],
    ['anchors', `base: &base { restartPolicy: Never }\n${YAML.replace('restartPolicy: Never', '<<: *base')}`],
  ])('reads %s', async ([, input]) => {
    expect(await check(input)).toMatchObject({ code: 0, jobs: [{ hash: HASH }], errors: [] });
  });

  const ttl = toYaml([job({ spec: { ttlSecondsAfterFinished: 5 }, annotations: { 'jobgate.io/ttl': 'Honor' } })]);
  const timed = toYaml([job({ spec: { ttlSecondsAfterFinished: 5 } })]);
  test.for([
    ['a warning', ttl, [], 0],
    ['a warning, with --strict', ttl, ['--strict'], 1],
    ['an allowed warning', ttl, ['--strict', '--allow=sidecar,ttl', '--allow=waiter'], 0],
    ['a warning that a policy flag brings', timed, ['--strict', '--ttl=Honor'], 1],
    ['the same input under the defaults', timed, ['--strict'], 0],
    ['an empty input', '', [], 0],
    ['an empty input, with --strict', '# nothing\n', ['--strict'], 1],
    ['an empty earlier input, with --strict', YAML, ['--strict', '--against=/dev/null'], 1],
    ['an input without Jobs, with --strict', toYaml([configMap('a')]), ['--strict'], 0],
    ['an error beside a warning', `${ttl}---\nx\n`, ['--strict'], 2],
    ['an earlier input that is missing', YAML, ['--against=absent'], 2],
    ['standard input on both sides', YAML, ['--against=-'], 2],
    ['an unknown code', YAML, ['--allow=tll'], 2],
  ])('exits as documented for %s', async ([, input, flags, code]) => {
    expect(await jobgate(['check', '-', ...flags], { input })).toMatchObject({ code });
  });

  test('says that an upgrade will fail, and exits 1 only with --strict', async () => {
    const against = join(folder(), 'before.yaml');
    writeFileSync(against, toYaml([job({ name: 'backup' })]));
    const input = toYaml([job({ name: 'backup', image: 'shop:2' })]);
    const { stdout } = await ok(jobgate(['check', '-', `--against=${against}`], { input }));
    expect(stdout).toMatch(/upgrade +will fail: .*containers\/0\/image\n\n1 Job, 0 handled, 1 will fail.\n$/);
    expect(await check(input, `--against=${against}`, '--strict')).toMatchObject({ code: 1, warnings: [] });
  });

  test('reads scalars as Kubernetes does', async () => {
    const pod = { hostNetwork: true, volumes: [{ name: 'v', secret: { defaultMode: 0o400 } }] };
    const input = yaml
      .dump(job({ pod, podLabels: { day: '2026-01-01' } }))
      .replace('256', '0400')
      .replace('true', 'yes')
      .replaceAll("'", '');
    expect((await check(input)).jobs[0].hash).toBe(contentHash(job({ pod, podLabels: { day: '2026-01-01' } })));
  });

  test.for([
    ['bad indentation', 'a: 1\n b: hunter2\n', '3: bad indentation'],
    ['a scalar', 'hunter2\n', '2: the document is not a Kubernetes object'],
    ['no kind', '# comment\napiVersion: v1\n', '3: kind is missing'],
    [
      'a Job without a template',
      'apiVersion: batch/v1\nkind: Job\nmetadata: { name: x }\nspec: {}\n',
      '2: Job.spec.template is missing',
    ],
    ['a misspelt kind', 'apiVersion: batch/v1\nkind: job\n', '2: Job.kind must be "Job"'],
    [
      'a no-break space',
      'a:\u00a0b\nc: d\n',
      '3: end of the stream or a document separator is expected (the document holds a no-break space)',
    ],
    ['a cycle of aliases', 'a: &a [*a]\n', '2: the document is nested deeper'],
    ['a value that looks like an alias', 'password: *hunter2\n', '2: an alias has no anchor'],
    ['a value that looks like a tag', 'password: !hunter2 x\n', '2: a tag is unknown'],
    ['a value that looks like a tag with a handle', 'password: !hunter2!x y\n', '2: a tag is unknown'],
    ['a value that looks like a malformed tag', 'password: !hunter2%zz y\n', '2: a tag is unknown'],
    ['a long string with many aliases', `${LONG}b: [${ALIASES}]\n`, "2: the document's aliases add more than 3 MiB"],
    ['such aliases in a key', `${LONG}b: &b [${ALIASES}]\n? *b\n: c\n`, "2: the document's aliases add more"],
    ['a comment in JSON', '{\n  // hunter2\n  "kind": "Job"\n}\n', '3: JSON cannot hold a comment'],
    ['a comment before JSON', '// hunter2\n{ "kind": "Job" }\n', '2: JSON cannot hold a comment'],
  ])('names the file, line and cause of %s, and still reads the rest', async ([, broken, message]) => {
    const { code, stderr, jobs } = await check(`---\n${broken}---\n${YAML}`);
    expect([code, jobs.length]).toEqual([2, 1]);
    expect(stderr).toContain(`error: <stdin>:${message}`);
    expect(stderr).not.toContain('hunter2');
  });

  test('reads folders, and names a file that is missing or is not text', async () => {
    const cwd = folder();
    mkdirSync(join(cwd, 'chart'));
    writeFileSync(join(cwd, 'chart/job.yaml'), YAML);
    writeFileSync(join(cwd, 'binary'), Buffer.from(YAML, 'utf16le'));
    expect(await jobgate(['check', 'absent', 'binary', 'chart'], { cwd })).toMatchObject({
      code: 2,
      stdout: expect.stringContaining('Job db-migrate (chart/job.yaml:1)'),
      stderr: expect.stringMatching(/^error: absent: no such file\nerror: binary:1: .*needs a byte order mark\)\n$/),
    });
  });

  test('reads a file once, however many links lead to it', async () => {
    const cwd = folder();
    mkdirSync(join(cwd, 'chart'));
    writeFileSync(join(cwd, 'chart/job.yaml'), YAML);
    symlinkSync('..', join(cwd, 'chart/loop'));
    symlinkSync('chart', join(cwd, 'alias'));
    const { stdout } = await ok(jobgate(['check', '.', 'chart/job.yaml', '--output=json'], { cwd }));
    expect(JSON.parse(stdout).jobs).toMatchObject([{ file: 'chart/job.yaml' }]);
  });

  test.for([[['a\u001b[2J']], [['check', '--a\u001b[2J']], [['check', '-', '--output=a\u001b[2J']]])(
    'prints control characters in the arguments %j as text',
    async ([args]) => {
      expect(await jobgate(args)).toMatchObject({ code: 2, stderr: expect.stringContaining('a\\u{1b}[2J') });
    },
  );

  test('prints control characters as text', async () => {
    expect((await jobgate(['check', '-'], { input: toYaml([job({ name: 'a\u001b[2J' })]) })).stdout).toContain(
      'a\\u{1b}[2J',
    );
  });
});
