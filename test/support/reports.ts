import { readManifests } from '../../src/manifests/read.ts';
import { COMMAND_SETTINGS } from '../../src/migrations/io/settings.ts';
import { DEFAULT_POLICY } from '../../src/migrations/model/policy.ts';
import { reportOn } from '../../src/migrations/report/forecast/report.ts';
import { toYaml } from './objects.ts';

/** What `check` says of these objects, without the cost of a process. Other options are the cluster's policies. */
export function report(objects, { before = undefined, isHelm = false, isServerSideApply = false, ...policy } = {}) {
  const load = (each) => {
    const text = toYaml(each).replace(/^---$/gm, isHelm ? '---\n# Source: app/templates/objects.yaml' : '---');
    const { manifests, problems } = readManifests(text);
    return { manifests: manifests.map((manifest) => ({ ...manifest, file: 'input' })), problems };
  };
  const defaults = { ...DEFAULT_POLICY, ...policy };
  return reportOn(load(objects), before && load(before), { ...COMMAND_SETTINGS, defaults, isServerSideApply }).report;
}
