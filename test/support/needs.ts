import { Command } from 'commander';
import { needsOf } from '../../src/admission/needs.ts';
import { addServeFlags } from '../../src/commands/serve-flags.ts';

/** What the server says that it needs, given the arguments in this pod's spec. */
export function needsOfPod({ containers: [{ args }] }) {
  return needsOf(addServeFlags(new Command().exitOverride()).parse(args.slice(1), { from: 'user' }).opts());
}
