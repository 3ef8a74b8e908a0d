import { Command } from 'commander';
import { needsOf } from '../../src/admission/needs.ts';
import { addServeFlags } from '../../src/commands/serve-flags.ts';

export function settingsOfPod({ containers: [{ args }] }) {
  return addServeFlags(new Command().exitOverride()).parse(args.slice(1), { from: 'user' }).opts();
}

/** What the server says that it needs, given the arguments in this pod's spec. */
export function needsOfPod(spec) {
  return needsOf(settingsOfPod(spec));
}
