// A real Postgres on loopback. Its own log is the witness of what was asked of it, and in which order.
import { chownSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { removeFolder, scratchFolder } from '../../src/sandbox/cleanup.ts';
import type { Daemon } from '../../src/sandbox/daemon.ts';
import { freePort } from '../../src/sandbox/ports.ts';
import type { Bed } from '../support/bed.ts';
import { exec, ok } from '../support/exec.ts';
import { mortal, startContained } from './contained.ts';

/** Postgres refuses to run as root. */
const NOBODY = 65534;
const [SETPRIV, ...AS_NOBODY] = mortal(`--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups');

const SETTINGS = {
  listen_addresses: '127.0.0.1',
  unix_socket_directories: '',
  fsync: 'off',
  // The default leaves files in /dev/shm after a kill.
  dynamic_shared_memory_type: 'mmap',
  // A session ends with its client, even in the middle of a statement.
  client_connection_check_interval: '100ms',
  log_statement: 'all',
  log_disconnections: 'on',
  log_line_prefix: '|%d|%a|%c|%e|',
};
const LINE = /^\|(?<database>.*?)\|(?<client>.*?)\|(?<session>.*?)\|(?<code>.*?)\|(?:LOG: +(?<event>\w+)|ERROR):/gm;

export class Postgres {
  #bed: Bed;
  #folder: string;
  #port: number;
  #daemon: Daemon;

  async start(bed: Bed) {
    [this.#bed, this.#folder, this.#port] = [bed, scratchFolder(), await freePort()];
    bed.onStop(() => removeFolder(this.#folder));
    chownSync(this.#folder, NOBODY, NOBODY);
    const data = join(this.#folder, 'data');
    const initdb = [bed.tools.initdb, '--auth=trust', '--username=shop', '--no-locale', '--no-sync', data];
    await ok(exec(SETPRIV, [...AS_NOBODY, ...initdb], { cwd: this.#folder }));
    const flags = Object.entries({ ...SETTINGS, port: this.#port }).map(([key, value]) => `--${key}=${value}`);
    const command = [SETPRIV, ...AS_NOBODY, bed.tools.postgres, '-D', data, ...flags];
    this.#daemon = startContained(command, join(this.#folder, 'postgres.log'));
    bed.onStop(() => this.#daemon.stop());
    await this.#daemon.until(() => this.ask('SELECT 1'));
    return this;
  }

  url(database: string) {
    return `postgres://shop@127.0.0.1:${this.#port}/${database}`;
  }

  async ask(sql: string) {
    return (await ok(exec(this.#bed.tools.psql, ['-XAtc', sql, this.url('postgres')], { env: {} }))).stdout.trim();
  }

  /** While this is closed, its `sql` does not return. So a migration takes as long as a test needs it to. */
  barrier(name: string) {
    const file = join(this.#folder, `${name}.closed`);
    const isClosed = `(pg_stat_file('${file}', true)).size IS NOT NULL`;
    return {
      sql: `DO 'BEGIN WHILE ${isClosed.replaceAll("'", "''")} LOOP PERFORM pg_sleep(0.05); END LOOP; END';`,
      close: () => writeFileSync(file, ''),
      open: () => rmSync(file),
    };
  }

  /** Each `statement`, `error` and `disconnection` so far, in the databases whose names begin so. */
  history(prefix: string) {
    return [...this.#daemon.log().matchAll(LINE)]
      .map(({ groups }) => ({ ...groups, event: groups.event ?? 'error' }))
      .filter(({ database }) => database.startsWith(prefix));
  }
}
