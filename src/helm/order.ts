/** The order in which Helm uninstalls kinds. Those it does not know, such as custom resources, go last. */
const UNINSTALL_ORDER = `
  ValidatingWebhookConfiguration MutatingWebhookConfiguration APIService Ingress IngressClass Service CronJob Job
  StatefulSet HorizontalPodAutoscaler Deployment ReplicaSet ReplicationController Pod DaemonSet RoleBinding Role
  ClusterRoleBinding ClusterRole CustomResourceDefinition PersistentVolumeClaim PersistentVolume StorageClass ConfigMap
  Secret ServiceAccount PodDisruptionBudget PodSecurityPolicy LimitRange ResourceQuota NetworkPolicy Namespace
  PriorityClass`
  .trim()
  .split(/\s+/);

export function inUninstallOrder<T extends { kind: string }>(objects: T[]): T[] {
  const rank = ({ kind }: T): number => UNINSTALL_ORDER.indexOf(kind) + 1 || UNINSTALL_ORDER.length + 1;
  return objects.toSorted((a, b) => rank(a) - rank(b) || a.kind.localeCompare(b.kind));
}
