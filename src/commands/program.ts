// Every command, with its flags. docs/reference.md is generated from this.

import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { printable } from '../basics/text.ts';
import { addCheckFlags } from './check-flags.ts';
import { clusterFlags, OWN_NAMESPACE, outputFlag, parseDuration, parseName, wordsFlag } from './flags.ts';
import { addServeFlags } from './serve-flags.ts';

export const program = new Command('jobgate')
  .description(manifest.description)
  .version(manifest.version)
  .exitOverride();
// These errors quote what was typed. Only the line break before a suggestion is Commander's own.
program.configureOutput({
  outputError: (text, write) =>
    write(
      `${text
        .trimEnd()
        .split(/\n(?=\(Did you mean)/)
        .map(printable)
        .join('\n')}\n`,
    ),
});

// Each command is imported when it runs, so that the server holds no code but its own.
addServeFlags(program.command('serve'))
  .description('run the webhook server')
  .action(async (options) => (await import('./serve.ts')).serve(options));

program
  .command('sandbox')
  .description('start a private control plane with jobgate registered')
  .action(async () => (await import('./sandbox.ts')).sandbox());

addCheckFlags(program.command('check'))
  .description('say what jobgate would do with the Jobs in these manifests, or in a namespace')
  .argument('[file...]', 'YAML or JSON files or folders; - for standard input')
  .action(async (files, options) => (await import('./check.ts')).check(files, options));

clusterFlags(program.command('audit'))
  .description('report what has already gone wrong in a cluster; exits 1 if anything has')
  .option('-n, --namespace <name>', 'look at this namespace alone', parseName)
  .addOption(outputFlag())
  .addOption(wordsFlag())
  .action(async (options) => (await import('./audit.ts')).auditCommand(options));

clusterFlags(program.command('retire'))
  .description('remove one superseded Fleet release, with your own credentials')
  .argument('<namespace/release>', 'the old release')
  .option('--yes', 'carry out the plan instead of only printing it')
  .option('--successor <namespace/release>', 'the release that replaced it; by default, the one its bundle wants')
  .option('--jobgate-namespace <name>', 'where jobgate keeps its notes', parseName, OWN_NAMESPACE)
  .action(async (release, options) => (await import('./retire.ts')).retireCommand(release, options));

/** `migration` is `<migration>` or `[migration]`. */
function incidentCommand(name: string, migration: string, description: string): Command {
  return clusterFlags(program.command(name))
    .description(description)
    .argument(migration, 'NAMESPACE/NAME, as kubectl get migrations shows it; or NAME with --namespace')
    .option('-n, --namespace <name>', 'look at this namespace alone', parseName)
    .option('--jobgate-namespace <name>', 'where jobgate is installed', parseName, OWN_NAMESPACE);
}

incidentCommand('status', '[migration]', 'list migrations, or show the history of one')
  .addOption(outputFlag())
  .action(async (name, options) => (await import('./status.ts')).statusCommand(name, options));

incidentCommand('logs', '<migration>', "print the logs of a migration's latest run")
  .option('--failed', 'of the latest failure instead')
  .option('-f, --follow', 'go on printing until the run ends')
  .action(async (name, options) => (await import('./logs.ts')).logsCommand(name, options));

incidentCommand('wait', '[migration]', 'wait for what was applied last to succeed; exits 1 if it fails')
  .option('--timeout <duration>', 'give up after this long, as in 90s or 30m', parseDuration)
  .option('--logs', "print the run's log meanwhile")
  .action(async (name, options) => (await import('./wait.ts')).waitCommand(name, options));

incidentCommand('rerun', '<migration>', 'run a migration once more, as it was last deployed')
  .option('--yes', 'carry out the plan instead of only printing it')
  .action(async (name, options) => (await import('./request.ts')).requestCommand('rerun', name, options));

incidentCommand('skip', '<migration>', 'stop a migration, and count it as done until its Job changes again')
  .option('--yes', 'carry out the plan instead of only printing it')
  .action(async (name, options) => (await import('./request.ts')).requestCommand('skip', name, options));

incidentCommand(
  'resume',
  '[migration]',
  "do the leader's work while jobgate is off: start the runs and pods that are waiting",
)
  .option('--yes', 'carry out the plan instead of only printing it')
  .option('--force', 'start the pods that wait for the named migration, whatever it is doing')
  .action(async (name, options) => (await import('./resume.ts')).resumeCommand(name, options));
