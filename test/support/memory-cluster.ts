import { ApiError } from '../../src/cluster/errors.ts';

/**
 * Objects in a map behind the client's interface, for the code that gathers facts and carries decisions out. It has no
 * controllers and no validation: what Kubernetes does is tested against the real one.
 */
export class MemoryCluster {
  /** As in `delete jobs/db-migrate`. */
  readonly writes: string[] = [];
  /** Called before each call. It may throw, or change the objects. */
  before = (_verb: string, _plural: string) => {};
  readonly hasDeadline = false;
  readonly remainingMs = 10_000;
  readonly #stored = new Map<string, object[]>();

  constructor(objects: Record<string, object[]> = {}) {
    for (const [plural, all] of Object.entries(objects)) this.#stored.set(plural, structuredClone(all));
  }

  all(plural: string) {
    if (!this.#stored.has(plural)) this.#stored.set(plural, []);
    return this.#stored.get(plural);
  }

  with() {
    return this;
  }

  within() {
    return this;
  }

  async get({ plural }, ref) {
    this.before('get', plural);
    return structuredClone(this.#find(plural, ref));
  }

  async list({ plural }, { namespace, labelSelector = '', fieldSelector = '' } = {}) {
    this.before('list', plural);
    const isSelected = ({ metadata, status }) =>
      (!namespace || metadata.namespace === namespace) &&
      selects(labelSelector, metadata.labels ?? {}) &&
      selects(fieldSelector, { 'metadata.name': metadata.name, 'status.phase': status?.phase });
    return structuredClone(this.all(plural).filter(isSelected));
  }

  async *each(kind, query) {
    yield* await this.list(kind, query);
  }

  async find(kind, query, test) {
    return (await this.list(kind, query)).find(test);
  }

  async create({ plural }, object, { dryRun = false } = {}) {
    this.before('create', plural);
    if (plural === 'subjectaccessreviews') return { status: { allowed: true } };
    if (this.#find(plural, object.metadata)) throw new ApiError(409, 'already exists');
    const created = JSON.parse(JSON.stringify(object));
    created.metadata.uid = `created-${this.writes.length}`;
    if (!dryRun) this.#wrote('create', plural, created).push(created);
    return created;
  }

  async update({ plural }, object, { dryRun = false } = {}) {
    this.before('update', plural);
    if (dryRun) throw new ApiError(422, 'field is immutable');
    this.#wrote('update', plural, object);
    return Object.assign(this.#find(plural, object.metadata), structuredClone(object));
  }

  async patch({ plural }, object, changes) {
    this.before('patch', plural);
    const stored = this.#find(plural, object.metadata);
    if (!stored) throw new ApiError(404, 'not found');
    this.#wrote('patch', plural, object);
    return structuredClone(merge(stored, changes));
  }

  async mark(kind, object, metadata) {
    await this.patch(kind, object, { metadata });
  }

  async delete({ plural }, object) {
    this.before('delete', plural);
    const left = this.#wrote('delete', plural, object).filter(({ metadata }) => metadata.name !== object.metadata.name);
    this.#stored.set(plural, left);
  }

  #find(plural: string, { namespace, name }) {
    return this.all(plural).find(({ metadata }) => metadata.name === name && metadata.namespace === namespace);
  }

  #wrote(verb: string, plural: string, { metadata }) {
    this.writes.push(`${verb} ${plural}/${metadata.name}`);
    return this.all(plural);
  }
}

function selects(selector: string, values: object): boolean {
  return (selector.match(/(?:[^,(]|\([^)]*\))+/g) ?? []).every((term) => {
    const [, key, operator, value] = /^([^!= ]+)(!=|=| in )?\(?([^)]*)/.exec(term);
    return operator ? value.split(',').includes(values[key]) === (operator !== '!=') : key in values;
  });
}

function merge(target, changes) {
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) delete target[key];
    else if (value?.constructor === Object) target[key] = merge(target[key] ?? {}, value);
    else if (value !== undefined) target[key] = value;
  }
  return target;
}
