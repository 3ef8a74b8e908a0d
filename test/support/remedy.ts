import { CLI, ROOT } from '../../src/sandbox/paths.ts';
import type { Bed } from './bed.ts';
import { exec, ok } from './exec.ts';

/** Runs a finding's remedy in a shell, in the checkout. `jobgate retire` is given the `--yes` that its plan asks for. */
export function mend(bed: Bed, { remedy }: { remedy: string }) {
  const jobgate = `jobgate() { [ "$1" = retire ] && set -- "$@" --yes; "${process.execPath}" "${CLI}" "$@"; }`;
  const helm = `helm() { "${bed.tools.helm4}" "$@"; }`;
  return ok(exec('sh', ['-c', `set -e; ${jobgate}; ${helm}; ${remedy}`], { env: bed.sandbox.env, cwd: ROOT }));
}
