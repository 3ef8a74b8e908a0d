import { CONTROL_PLANE_TOOLS, findTools } from '../../src/sandbox/tools.ts';

export default async function setup(project) {
  try {
    project.provide('tools', await findTools([...CONTROL_PLANE_TOOLS, 'helm3', 'helm4'], console.error));
  } catch (error) {
    if (process.env.CI === 'true') throw new Error(`CI needs a control plane: ${error.message}`);
    project.provide('unavailable', `no control plane: ${error.message}`);
  }
}
