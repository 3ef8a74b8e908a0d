#!/usr/bin/env node
import { CommanderError } from 'commander';
import { causeOf } from './basics/errors.ts';
import { printable } from './basics/text.ts';
import { program } from './commands/program.ts';

/** 1 is taken: it means that `audit` has findings, or that a command declined to act. */
const ERROR_STATUS = 2;

// A reader such as `head` may leave before the output ends.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
});

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) console.error(`error: ${printable(causeOf(error))}`);
  process.exit(error instanceof CommanderError && error.exitCode === 0 ? 0 : ERROR_STATUS);
}
