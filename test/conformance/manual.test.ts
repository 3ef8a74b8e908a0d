// Every command block of the README and the tutorial runs, and prints what is shown.
import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { literalPattern } from '../../src/basics/text.ts';
import { Daemon } from '../../src/sandbox/daemon.ts';
import { CLI, ROOT } from '../../src/sandbox/paths.ts';
import { exec } from '../support/exec.ts';
import { useFolders } from '../support/folders.ts';
import { Installation } from '../support/installation.ts';
import { needTools, useBed } from '../support/suite.ts';
import { retry } from '../support/until.ts';

const folder = useFolders();
const read = (file) => readFileSync(join(ROOT, file), 'utf8');

/** Each command with the heading that it is under, and with the lines that are shown after it. */
function commandsIn(file: string) {
  return read(file)
    .split(/^#+ /m)
    .flatMap((section) =>
      [...section.matchAll(/^```(sh|console)\n(.*?)^```/gms)].flatMap(([, kind, block]) => {
        const joined = block.replace(/\\\n\s*/g, '').trimEnd();
        return (kind === 'sh' ? joined.split('\n') : joined.split(/^\$ /m).slice(1)).map((text) => {
          const [command, ...shown] = text.trimEnd().split('\n');
          return { heading: section.split('\n')[0], command, shown };
        });
      }),
    );
}

/** `...` stands for any lines. Times, the random ends of pods' names and the widths of columns may differ. */
function patternOf(shown: string[]): RegExp {
  const lines = shown.map((line) =>
    line === '...'
      ? '(.*\\n)*?'
      : `${literalPattern(line)
          .replaceAll('\\.\\.\\.', '.*')
          .replace(/\b\d+s\b|\d{4}-\d\d-\d\dT\S+/g, '\\S+')
          .replace(/-[0-9a-z]{8,10}-[0-9a-z]{5}\b/g, '-\\S+')
          .replace(/ +/g, ' +')}\\n`,
  );
  return new RegExp(`^${lines.join('')}$`);
}

async function play({ command, shown }, env) {
  const attempt = async () => {
    const { code, stdout } = await exec('sh', ['-c', `exec 2>&1; ${command}`], { env, cwd: ROOT });
    if (shown.length > 0) expect(stdout, command).toMatch(patternOf(shown));
    expect(code === 0, `${command}\n${stdout}`).toBe(!/^Error|has failed/m.test(shown.join('\n')));
  };
  // What only reads may show a moment that has not come yet.
  await (/^(kubectl get|jobgate (status|logs|check))/.test(command) ? retry(attempt, 60_000) : attempt());
}

describe('the tutorial', () => {
  needTools();

  test('can be followed in the sandbox', async () => {
    const [start, ...commands] = commandsIn('docs/tutorial.md');
    expect([start.command, JSON.parse(read('package.json')).scripts.start]).toEqual([
      'npm start',
      expect.stringMatching(/cli.js sandbox$/),
    ]);
    // npm would build the program again, under the other tests.
    const sandbox = Daemon.start(process.execPath, [CLI, 'sandbox'], join(folder(), 'sandbox.log'), process.env);
    onTestFinished(() => sandbox.stop('SIGINT'));
    await sandbox.until(async () => expect(sandbox.log()).toContain('Ctrl-C'));
    const [exports] = /export KUBECONFIG=.*/.exec(sandbox.log());
    const { stdout } = await exec('sh', ['-c', `${exports}; echo "$KUBECONFIG"; echo "$PATH"`]);
    const [KUBECONFIG, PATH] = stdout.split('\n');
    const env = { KUBECONFIG, PATH, HOME: folder() };
    expect(commands.length).toBeGreaterThan(10);
    for (const each of commands) await play(each, env);
  });
});

describe('the README', () => {
  const bed = useBed((bed) => bed.sandbox.addScheduler());
  const commands = commandsIn('README.md');
  const under = (...headings) => commands.filter(({ heading }) => headings.includes(heading));

  test('installs, adopts and removes', async () => {
    const { bin, env } = bed.sandbox;
    symlinkSync(bed.tools.helm4, join(bin, 'helm'));
    symlinkSync(CLI, join(bin, 'jobgate'));
    for (const each of under('Install it')) await play(each, env);
    // The sandbox runs no containers, so the chart's pod is played by a process.
    await new Installation(bed).install({}, 1);
    for (const each of under('Use it', 'Remove it')) await play(each, env);
    expect((await bed.api('GET', '/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations')).items).toEqual(
      [],
    );
  });

  test('has no other commands than those that CI and the tutorial run', () => {
    const others = commands.filter((each) => !under('Install it', 'Use it', 'Remove it').includes(each));
    expect(others.length).toBeGreaterThan(0);
    for (const { command } of others) expect(`npm start\n${read('.ci/run')}`).toContain(command.replace(/ *#.*/, ''));
  });
});
