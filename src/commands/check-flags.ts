import { type Command, InvalidArgumentError, Option } from 'commander';
import { DEFAULT_SIDECARS } from '../migrations/model/pods.ts';
import { CODES, type Code } from '../migrations/report/forecast/codes.ts';
import {
  type ClusterOptions,
  clusterFlags,
  listFlag,
  type OutputFormat,
  outputFlag,
  type PolicyOptions,
  parseName,
  policyFlags,
  wordsFlag,
} from './flags.ts';

export interface CheckOptions extends PolicyOptions, ClusterOptions {
  live?: boolean;
  namespace?: string;
  against?: string;
  strict?: boolean;
  allow?: Code[];
  serverSide?: boolean;
  output: OutputFormat;
  migrationWords: string[];
  sidecars: string[];
}

export function addCheckFlags(command: Command): Command {
  const flags = [
    new Option('--against <file>', 'the manifests as they are deployed now, to say what the upgrade runs'),
    new Option('--live', 'look at a namespace of the cluster instead of files; writes nothing'),
    new Option('-n, --namespace <name>', 'with --live: the namespace').argParser(parseName),
    new Option('--strict', 'exit 1 on a warning, or on a Job that will fail'),
    new Option('--allow <codes>', 'leave out the warnings with these codes').argParser(parseCodes),
    new Option('--server-side', 'assume server-side apply, as Helm 4 and Flux use'),
    outputFlag(),
    wordsFlag(),
    listFlag('--sidecars <list>', 'names of containers that do none of the work, and never exit', DEFAULT_SIDECARS),
    ...policyFlags(),
  ];
  for (const each of flags) command.addOption(each);
  return clusterFlags(command);
}

function parseCodes(text: string, earlier: Code[] | undefined): Code[] {
  const codes = text.split(',').map((item) => {
    const code = CODES.find((each) => each === item.trim());
    if (!code) throw new InvalidArgumentError(`It must be a list of ${CODES.join(', ')}.`);
    return code;
  });
  return [...(earlier ?? []), ...codes];
}
