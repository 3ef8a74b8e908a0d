// Go's rules, which kubectl follows. Node's libraries know no address ranges, and clusters are often listed by them.
import { BlockList, isIP } from 'node:net';

const LOOPBACK = ['127.0.0.0/8', '::1'];

/** The proxy that the environment names for a server, if any. */
export function proxyFor(server: URL, env: NodeJS.ProcessEnv): string | undefined {
  const read = (name: string): string => env[name] || env[name.toLowerCase()] || '';
  const isSecure = server.protocol === 'https:';
  const proxy = read(isSecure ? 'HTTPS_PROXY' : 'HTTP_PROXY');
  const host = server.hostname.replace(/^\[|\]$/g, '');
  const port = server.port || (isSecure ? '443' : '80');
  const exceptions = [...LOOPBACK, ...read('NO_PROXY').toLowerCase().split(',')];
  if (!proxy || host === 'localhost' || exceptions.some((each) => covers(each.trim(), host, port))) return undefined;
  return proxy.includes('://') ? proxy : `http://${proxy}`;
}

function covers(exception: string, host: string, port: string): boolean {
  if (exception === '*') return true;
  const [, name = exception, onlyPort = port] =
    /^\[(.+)\]:(\d+)$/.exec(exception) ?? /^([^:]+):(\d+)$/.exec(exception) ?? [];
  if (!name || onlyPort !== port) return false;
  if (isIP(host)) return isInRange(host, name);
  // With a leading dot, a domain stands only for the names below it.
  return /^\*?\./.test(name) ? host.endsWith(name.replace('*', '')) : `.${host}`.endsWith(`.${name}`);
}

function isInRange(address: string, range: string): boolean {
  const [family, width] = isIP(address) === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const);
  const [, network = range, bits = width] = /^(.+)\/(\d+)$/.exec(range) ?? [];
  if (isIP(network) !== isIP(address) || Number(bits) > width) return false;
  const list = new BlockList();
  list.addSubnet(network, Number(bits), family);
  return list.check(address, family);
}
