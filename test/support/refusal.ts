import { ok } from './exec.ts';
import { job, object } from './objects.ts';
import type { Space } from './space.ts';
import { until } from './until.ts';

const API = 'admissionregistration.k8s.io/v1';

/** Has a policy refuse every Job in this namespace that one user writes. The function that it returns ends that. */
export async function refuseUser({ bed, name }: Space, user: string) {
  const namespaceSelector = { matchLabels: { 'kubernetes.io/metadata.name': name } };
  const resourceRules = [
    { apiGroups: ['batch'], apiVersions: ['v1'], operations: ['CREATE', 'UPDATE'], resources: ['jobs'] },
  ];
  const validations = [{ expression: `request.userInfo.username != '${user}'` }];
  await ok(
    bed.apply([
      object(API, 'ValidatingAdmissionPolicy', name, {
        spec: { matchConstraints: { namespaceSelector, resourceRules }, validations },
      }),
      object(API, 'ValidatingAdmissionPolicyBinding', name, {
        spec: { policyName: name, validationActions: ['Deny'] },
      }),
    ]),
  );
  const probe = [`--namespace=${name}`, '--dry-run=server', `--as=${user}`, '--as-group=system:masters'];
  const isRefused = async () => (await bed.apply([job({ name: 'probe' })], ...probe)).stderr.includes('denied');
  await until(isRefused);
  return async () => {
    await ok(bed.kubectl('delete', 'validatingadmissionpolicy,validatingadmissionpolicybinding', name));
    await until(async () => !(await isRefused()));
  };
}
