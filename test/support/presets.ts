import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import yaml from 'js-yaml';
import { CHART } from '../../scripts/generated.ts';
import { object, toYaml } from './objects.ts';

/** One of the files of values that the chart ships. */
export function preset(name: 'restricted') {
  return yaml.load(readFileSync(`${CHART}/${name}.yaml`, 'utf8'));
}

/** Lets the chart's Issuer and Certificate be stored. Nothing acts on them. */
export async function defineCertManagerTypes(bed) {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const definitions = ['Issuer', 'Certificate'].map((kind) => {
    const plural = `${kind.toLowerCase()}s`;
    const versions = [{ name: 'v1', served: true, storage: true, schema }];
    const spec = { group: 'cert-manager.io', scope: 'Namespaced', names: { kind, plural }, versions };
    return object('apiextensions.k8s.io/v1', 'CustomResourceDefinition', `${plural}.cert-manager.io`, { spec });
  });
  const file = join(bed.sandbox.folder, 'cert-manager.yaml');
  writeFileSync(file, toYaml(definitions));
  await bed.sandbox.defineTypes(file);
}
