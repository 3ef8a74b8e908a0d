import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';

/** Does for loopback what a Service does: hands each new connection to the next backend that is ready. */
export async function startBalancer(port: number, backends: () => Promise<number[]>) {
  const sockets = new Set<Socket>();
  let turn = 0;
  const track = (socket: Socket) => {
    sockets.add(socket);
    return socket
      .setNoDelay()
      .on('error', () => undefined)
      .on('close', () => sockets.delete(socket));
  };
  const server = createServer(async (client) => {
    track(client);
    const ports = await backends();
    if (ports.length === 0) return void client.destroy();
    const backend = track(connect(ports[turn++ % ports.length], '127.0.0.1'));
    client.on('close', () => backend.destroy()).pipe(backend);
    backend.on('close', () => client.destroySoon()).pipe(client);
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  const reset = () => {
    for (const socket of sockets) socket.destroy();
  };
  return {
    reset,
    stop() {
      server.close();
      reset();
    },
  };
}
