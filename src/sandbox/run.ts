import { execFile } from 'node:child_process';
import { basename } from 'node:path';

/** Resolves to the program's output. Rejects with the end of what it said went wrong. */
export function run(program: string, args: string[], env: NodeJS.ProcessEnv = process.env): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(program, args, { env, maxBuffer: 64 * 1024 * 1024 }, (error, stdout, stderr) => {
      if (error)
        reject(new Error(`${basename(program)} failed: ${(stderr || stdout).trim().slice(-600) || error.message}`));
      else resolve(stdout);
    });
  });
}
