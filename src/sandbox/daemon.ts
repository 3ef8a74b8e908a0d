import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { causeOf } from '../basics/errors.ts';
import { atExit } from './cleanup.ts';

const START_TIMEOUT_MS = 90_000;
const POLL_MS = 25;

/** A child process that logs to a file and never outlives this one. */
export class Daemon {
  readonly logFile: string;
  /** Resolves, with the end of the log, if the process ends without having been stopped. */
  readonly failure: Promise<Error>;
  readonly #child: ChildProcess;
  readonly #ended: Promise<number | null>;
  #isStopped = false;

  private constructor(child: ChildProcess, logFile: string) {
    this.#child = child;
    this.logFile = logFile;
    const forget = atExit(() => child.kill('SIGKILL'));
    this.#ended = new Promise((resolve) => child.on('exit', resolve).on('error', () => resolve(null)));
    this.failure = new Promise((resolve) => {
      const report = (cause: string): void => {
        forget();
        if (!this.#isStopped) resolve(new Error(`${basename(logFile, '.log')} stopped: ${cause}`));
      };
      child.on('error', (error) => report(error.message)).on('exit', () => report(this.log().trim().slice(-600)));
    });
  }

  static start(program: string, args: string[], logFile: string, env: NodeJS.ProcessEnv = process.env): Daemon {
    const output = openSync(logFile, 'a');
    const child = spawn(program, args, { stdio: ['ignore', output, output], env });
    closeSync(output);
    return new Daemon(child, logFile);
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  log(): string {
    try {
      return readFileSync(this.logFile, 'utf8');
    } catch (error) {
      return causeOf(error);
    }
  }

  /** Waits until the probe stops throwing. */
  async until(probe: () => Promise<unknown>): Promise<void> {
    const deadline = performance.now() + START_TIMEOUT_MS;
    for (;;) {
      try {
        await probe();
        return;
      } catch (error) {
        if (performance.now() > deadline)
          throw new Error(`${basename(this.logFile, '.log')} is not ready: ${causeOf(error)}`);
      }
      const failure = await Promise.race([this.failure, setTimeout(POLL_MS)]);
      if (failure) throw failure;
    }
  }

  /** Resolves to the exit status, or to null if a signal ended it. */
  stop(signal: NodeJS.Signals = 'SIGKILL'): Promise<number | null> {
    this.#isStopped = true;
    this.#child.kill(signal);
    return this.#ended;
  }
}
