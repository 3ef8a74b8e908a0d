// The reference of flags and chart values, from the program and from the comments in values.yaml.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Command, Option } from 'commander';
import { program } from '../src/commands/program.ts';
import { ROOT } from '../src/sandbox/paths.ts';
import { CHART } from './generated.ts';

export const REFERENCE_FILE = join(ROOT, 'docs/flags.md');
/** The introduction describes these once. */
const SHARED = ['--kubeconfig', '--context', '--namespace', '--jobgate-namespace'];
/** A longer default is left to `--help`. */
const MAX_DEFAULT_LENGTH = 80;

export function referenceText(): string {
  const serve = program.commands.find((command) => command.name() === 'serve') as Command;
  const isOwn = ({ long, description }: Option): boolean =>
    !SHARED.includes(long ?? '') && !serve.options.some((option) => option.description === description);
  const commands = program.commands
    .filter((command) => command !== serve)
    .flatMap((command) => [
      [code(`${command.name()}${command.usage().replace('[options]', '')}`), command.description()],
      ...command.options.filter(isOwn).map((option) => [`&emsp;${code(option.flags)}`, option.description]),
    ]);
  return `# Flags and chart values

\`npm run manifests\` generates this page from the program and the chart.

## Commands

The commands use your own credentials, and take \`--kubeconfig\`, \`--context\` and \`--namespace\` as kubectl does. Give
\`--jobgate-namespace\` if jobgate is not in \`jobgate-system\`. \`check\` also takes the server's flags for policies,
words and sidecars. The exit status is 1 for a failure, a finding or a refusal to act, and 2 for an error.

${table(['Command', 'Meaning'], commands)}

## Flags of \`jobgate serve\`

Each flag is also an environment variable, so \`--ops-port\` is \`JOBGATE_OPS_PORT\`. A list is comma-separated, and
replaces the default list. A mode is \`enforce\`, \`warn\` or \`off\`; \`warn\` only says what \`enforce\` would do.

${table(
  ['Flag', 'Default', 'Meaning'],
  serve.options.map((option) => [code(option.long ?? ''), defaultOf(option), option.description]),
)}

## Chart values

[values.yaml](../manifests/chart/values.yaml) also has the values that most charts have, such as \`resources\`.

${table(['Value', 'Default', 'Meaning'], commentedValues())}
`;
}

function defaultOf({ defaultValue, defaultValueDescription }: Option): string {
  const text = String(defaultValueDescription ?? defaultValue ?? '');
  return text.length > MAX_DEFAULT_LENGTH ? 'See `--help`' : code(text);
}

/** Each value that has a comment directly above it. */
function commentedValues(): string[][] {
  const path: string[] = [];
  const entries = readFileSync(join(CHART, 'values.yaml'), 'utf8').matchAll(/^((?: *#.*\n)*)( *)(\w+): ?(.*)$/gm);
  return [...entries].flatMap(([, comment = '', indent = '', key = '', value = '']) => {
    path.splice(indent.length / 2, path.length, key);
    return comment ? [[code(path.join('.')), code(value), comment.replace(/\s*#\s*/g, ' ').trim()]] : [];
  });
}

function code(text: string): string {
  return text && `\`${text}\``;
}

function table(header: string[], rows: string[][]): string {
  return [header, header.map(() => '---'), ...rows].map((cells) => `|${cells.join('|')}|`).join('\n');
}
