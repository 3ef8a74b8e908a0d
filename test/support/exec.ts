import { execFile } from 'node:child_process';
import { getPriority, setPriority } from 'node:os';
import { CLI } from '../../src/sandbox/paths.ts';

const CLIENTS = /\/(helm|kubectl)[^/]*$/;
const CLIENT_NICENESS = 6;

export interface Result {
  code: number;
  stdout: string;
  stderr: string;
  /** Both streams. */
  output: string;
}

export interface ExecOptions {
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  input?: string | Buffer;
}

export function exec(program: string, args: string[], { input, ...options }: ExecOptions = {}): Promise<Result> {
  return new Promise((resolve) => {
    const child = execFile(
      program,
      args,
      { ...options, maxBuffer: 2 ** 26, timeout: 230_000 },
      (error, stdout, stderr) => {
        const code = error ? Number(error.code) || -1 : 0;
        resolve({ code, stdout, stderr, output: stdout + stderr || (error?.message ?? '') });
      },
    );
    // Dozens of clients share two cores with the servers, which have deadlines to meet.
    if (child.pid && CLIENTS.test(program)) setPriority(child.pid, Math.max(getPriority(), CLIENT_NICENESS));
    child.stdin?.on('error', () => undefined).end(input);
  });
}

/** Fails the test, with the program's own words, unless the command succeeds. */
export async function ok(command: Promise<Result>): Promise<Result> {
  const result = await command;
  if (result.code !== 0) throw new Error(`exit status ${result.code}: ${result.output}`);
  return result;
}

/** Resolves to the output of a command that must fail. */
export async function fails(command: Promise<Result>): Promise<string> {
  const result = await command;
  if (result.code === 0) throw new Error(`the command succeeded: ${result.output}`);
  return result.output;
}

/** The built program, with no cluster in its environment. */
export function jobgate(args: string[], options: ExecOptions = {}): Promise<Result> {
  return exec(process.execPath, [CLI, ...args], { env: { HOME: '/nonexistent' }, ...options });
}
