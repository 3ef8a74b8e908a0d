// Whether a migration needs the very pods that wait for it, as when a database got the label through global values.
import { literalPattern } from '../basics/text.ts';
import type { StringMap } from '../basics/wire.ts';
import type { Job, Pod, Service } from '../cluster/kinds.ts';
import { nameOf } from '../cluster/metadata.ts';
import { selects } from '../cluster/selectors.ts';
import { commandOf, containersOf } from '../migrations/model/pods.ts';
import { imagesIn, repositoryOf } from './pods.ts';

const DATABASE_IMAGE =
  /(^|\/)(postgres(ql)?|postgis|timescaledb|mysql|mariadb|mongo(db)?|cockroach|clickhouse(-server)?|cassandra)$/;

export function needsPods(
  job: Job,
  { labels, spec }: { labels: StringMap; spec: Pod['spec'] },
  services: Service[],
): boolean {
  const own = services.filter(
    (service) => service.spec?.selector && selects({ matchLabels: service.spec.selector }, labels),
  );
  return isDatabase(spec) || own.some((service) => callsService(job, nameOf(service), spec));
}

/** The Job may have its address from a Secret, where nothing looks. */
export function isDatabase({ containers }: Pod['spec']): boolean {
  const [main] = containers ?? [];
  const isClient = /\b(psql|pg_isready|pg_dump|mysql|mongosh)\b/.test(main ? commandOf(main) : '');
  return DATABASE_IMAGE.test(repositoryOf(main?.image ?? '')) && !isClient;
}

/** Whether the Job names this Service as a host. An application's own Service is often in the settings that they share. */
function callsService(job: Job, service: string, behind: Pod['spec']): boolean {
  const spec = containersOf(job);
  if (sharesImage(job, behind)) return false;
  const name = literalPattern(service);
  const asHost = new RegExp(
    `(?:@|//|host[= ]|-h ?|-z )${name}(?![\\w-])|(?<![\\w./-])${name}(?::\\d| \\d{2,5}\\b|\\.[\\w-]+\\.svc)`,
  );
  const whole = new RegExp(`^${name}(\\.|$)`);
  return [...(spec.initContainers ?? []), ...(spec.containers ?? [])].some(
    (container) =>
      asHost.test(commandOf(container)) ||
      container.env?.some(
        ({ name: key, value }) =>
          asHost.test(value ?? '') || (/HOST|ADDR|SERVER/i.test(key ?? '') && whole.test(value ?? '')),
      ),
  );
}

export function sharesImage(job: Job, spec: Pod['spec']): boolean {
  const own = imagesIn({ containers: containersOf(job).containers }).map(repositoryOf);
  return imagesIn({ containers: spec.containers }).some((image) => own.includes(repositoryOf(image)));
}
