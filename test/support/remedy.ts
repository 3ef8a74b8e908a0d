import { CLI } from '../../src/sandbox/paths.ts';
import type { Bed } from './bed.ts';
import { exec, ok } from './exec.ts';

/** Runs a finding's remedy in a shell. `jobgate retire` is given the `--yes` that its plan asks for. */
export function mend(bed: Bed, { remedy }: { remedy: string }) {
  const script = `jobgate() { "${process.execPath}" "${CLI}" "$@" --yes; }; ${remedy}`;
  return ok(exec('sh', ['-c', script], { env: bed.sandbox.env }));
}
