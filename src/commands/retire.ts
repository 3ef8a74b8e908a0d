import { causeOf } from '../basics/errors.ts';
import { Cluster } from '../cluster/client.ts';
import { userCredentials } from '../cluster/credentials.ts';
import { ignoreStatus } from '../cluster/errors.ts';
import { formatRef, type NamespacedRef, parseRef } from '../cluster/metadata.ts';
import { localDeployment } from '../fleet/deployments.ts';
import { Inventory } from '../fleet/inventory.ts';
import { settle } from '../handover/adoption.ts';
import { wantedRelease } from '../handover/bundle-deployment.ts';
import { describe } from '../handover/locate.ts';
import { findForeignWrite, readNote } from '../handover/notes.ts';
import { type Release, readRelease } from '../handover/release.ts';
import { leftBy, objectionTo, planRetirement, retire } from '../handover/retirement.ts';
import { spare } from '../handover/spared.ts';
import type { ClusterOptions } from './flags.ts';
import { plural, printLines } from './output.ts';

interface RetireOptions extends ClusterOptions {
  yes?: boolean;
  successor?: string;
  jobgateNamespace: string;
}

export async function retireCommand(argument: string, options: RetireOptions): Promise<void> {
  const ref = parseRelease(argument);
  const named = options.successor === undefined ? undefined : parseRelease(options.successor);
  const cluster = Cluster.connect(userCredentials(options));
  const decline = (because: string): void => {
    printLines([`Release ${formatRef(ref)} is not retired: ${because}.`]);
    process.exitCode = 1;
  };

  const old = await read(cluster, ref);
  if (!old.bundle) return decline('it belongs to no Fleet bundle that jobgate may touch');
  const deployment = await localDeployment(cluster, old.bundle);
  const requested = deployment && wantedRelease(deployment);
  const siblings = named
    ? []
    : (await new Inventory().siblings(cluster, old.bundle, ref)).map(({ record }) => record.release);
  const successorRef = named ?? siblings.find((each) => formatRef(each) === requested) ?? siblings[0];
  if (!successorRef) return decline(`it is the only release of bundle ${formatRef(old.bundle)}`);
  const successor = await read(cluster, successorRef);
  const records = [old.newest, successor.newest];
  const foreign = await findForeignWrite(cluster, options.jobgateNamespace, records).catch(ignoreStatus(403));
  if (foreign) return decline(foreign);
  const steps =
    objectionTo({ old, successor }, { requested, isNamed: named !== undefined }) ??
    (await planRetirement(cluster, { old, successor }));
  if (!Array.isArray(steps)) return decline(steps.because);

  printLines([
    `Release ${formatRef(ref)} of bundle ${formatRef(old.bundle)} is succeeded by ${formatRef(successorRef)}.`,
    ...steps.map(
      (step) =>
        `  ${step.fate.action.padEnd(8)}${describe(step)}${'because' in step.fate ? ` (${step.fate.because})` : ''}`,
    ),
    `  delete  ${plural(old.records.length, 'release record')}`,
  ]);
  if (!options.yes) return printLines(['Nothing was changed. Add --yes to carry this out.']);
  const credentials = { reader: cluster, actor: cluster };
  const namespace = options.jobgateNamespace;
  const note = await readNote(cluster, namespace, 'uninstall', formatRef(ref)).catch(ignoreStatus(403));
  if (note) await spare({ reader: cluster, namespace, note }, old, leftBy(steps), [successorRef]);
  await retire(credentials, { old, successor }, steps);
  printLines([`Retired ${formatRef(ref)}.`]);
  // The release is gone either way, and a user who may only delete has done what they came for.
  const { refused } = await settle(credentials, successor, { previous: old, serverSide: old.appliesServerSide }).catch(
    (error: unknown) => ({ refused: [`Its objects (${causeOf(error)})`] }),
  );
  printLines(refused.map((each) => `${each} may keep fields that only ${formatRef(ref)} declared.`));
}

function parseRelease(text: string): NamespacedRef {
  const ref = parseRef(text);
  if (!ref) throw new Error(`"${text}" must have the form NAMESPACE/RELEASE`);
  return ref;
}

async function read(cluster: Cluster, ref: NamespacedRef): Promise<Release> {
  const release = await readRelease(cluster, ref);
  if (!release) throw new Error(`there is no Helm release ${formatRef(ref)}`);
  return release;
}
