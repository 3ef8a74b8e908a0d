import { SKIP_SCHEMA_CHECK } from './bed.ts';
import { ok, type Result } from './exec.ts';
import { toYaml } from './objects.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

/** One way of putting manifests into a namespace. */
export interface Installer {
  name: string;
  isClientSide: boolean;
  isHelm: boolean;
  deploy(space: Space, objects: object[], ...flags: string[]): Promise<Result>;
  /** `objects` are those of the revision before, for installers that keep no history. */
  rollBack(space: Space, objects: object[], ...flags: string[]): Promise<Result>;
  /** Deploys, then waits for the Job as this installer's users do. */
  deployAndWait(space: Space, objects: object[], ...flags: string[]): Promise<Result>;
  uninstall(space: Space, objects: object[]): Promise<Result>;
}

export function helm(name: string, tool: string, mode: string[] = [], release = 'shop'): Installer {
  const run = (space: Space, ...args: string[]) => space.bed.run(tool, [...args, `--namespace=${space.name}`]);
  const deploy = (space, objects, ...flags) =>
    run(space, 'upgrade', '--install', release, space.bed.chart(objects), SKIP_SCHEMA_CHECK, ...mode, ...flags);
  return {
    name,
    isClientSide: !mode.includes('--server-side=true'),
    isHelm: true,
    deploy,
    rollBack: (space, _, ...flags) => run(space, 'rollback', release, ...mode, ...flags),
    deployAndWait: (space, objects, ...flags) =>
      deploy(space, objects, '--wait', '--wait-for-jobs', '--timeout=25s', ...flags),
    uninstall: (space) => run(space, 'uninstall', release),
  };
}

function kubectl(name: string, mode: string[]): Installer {
  // Loading the API's schemas takes half of kubectl's time. Other calls of `apply`, and Helm 4, validate strictly.
  const deploy = (space, objects, ...flags) => space.apply(objects, '--validate=false', ...mode, ...flags);
  return {
    name,
    isClientSide: mode.length === 0,
    isHelm: false,
    deploy,
    rollBack: deploy,
    async deployAndWait(space, objects) {
      await deploy(space, objects);
      // kubectl waits for one condition only, so wait for any end and then ask which it was.
      // That wait also gives up at once while the Job has only its first condition, or is being replaced.
      const hasEnded = '--for=jsonpath={.status.conditions[1].status}=True';
      await until(() => ok(space.kubectl('wait', 'job/db-migrate', hasEnded, '--timeout=60s')));
      return space.kubectl('wait', 'job/db-migrate', '--for=condition=Complete', '--timeout=0');
    },
    uninstall: (space, objects) =>
      space.bed.run('kubectl', ['delete', '-f', '-', `--namespace=${space.name}`], toYaml(objects)),
  };
}

export const HELM_3 = helm('Helm 3', 'helm3');
export const HELM_4 = helm('Helm 4', 'helm4', ['--server-side=true']);
export const HELM_4_CLIENT = helm('Helm 4 with --server-side=false', 'helm4', ['--server-side=false']);
export const APPLY = kubectl('kubectl apply', []);
export const APPLY_SERVER_SIDE = kubectl('kubectl apply --server-side', ['--server-side']);
export const INSTALLERS = [HELM_3, HELM_4, HELM_4_CLIENT, APPLY, APPLY_SERVER_SIDE];
/** One of each kind of write. */
export const MAIN_INSTALLERS = [HELM_3, HELM_4, APPLY, APPLY_SERVER_SIDE];
export const HELMS = [HELM_3, HELM_4];
