import { ROOT } from '../../src/sandbox/paths.ts';
import { Bed } from './bed.ts';
import findTools from './global-setup.ts';
import { Installation } from './installation.ts';

/** Starts the sandbox of `useSharedBed`. */
export default async function setup(project) {
  await findTools(project);
  const { tools } = project.getProvidedContext();
  if (!tools) return undefined;
  const bed = await new Bed().start(tools);
  const types = bed.sandbox.defineTypes(`${ROOT}/test/fixtures/helmrelease-crd.yaml`);
  await Promise.all([new Installation(bed).install(), bed.sandbox.addNode(), types]);
  project.provide('shared', { folder: bed.sandbox.folder, server: bed.sandbox.controlPlane.server });
  return () => bed.stop();
}
