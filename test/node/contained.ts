import { Daemon } from '../../src/sandbox/daemon.ts';

/** A command that the kernel ends with its parent, even if that is killed. */
export const mortal = (...flags: string[]) => ['setpriv', '--pdeathsig=KILL', ...flags];

/** Starts a command in namespaces of its own, so that whatever it starts, mounts or shares ends with it. */
export function startContained(command: string[], logFile: string) {
  const namespaces = ['--pid', '--mount', '--mount-proc', '--ipc', '--fork', '--kill-child'];
  const [program, ...args] = [...mortal(), 'unshare', ...namespaces, ...command];
  // No proxy is inherited.
  return Daemon.start(program, args, logFile, { PATH: process.env.PATH });
}
