import { once } from 'node:events';
import { createServer } from 'node:http';
import type { Bed } from './bed.ts';

/** Serves `files` by path on loopback. */
export async function startFileServer(bed: Bed, contentType: string) {
  const files = new Map<string, string | Buffer>();
  const server = createServer(({ url }, response) => {
    const file = files.get(url.split('?')[0]);
    response.writeHead(file ? 200 : 404, { 'content-type': contentType }).end(file);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  bed.onStop(() => server.close().closeAllConnections());
  return { files, url: `http://127.0.0.1:${server.address().port}` };
}
