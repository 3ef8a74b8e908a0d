// The floor: an HTTPS server that only parses a review and allows it. Usage: node allow.js CERT_DIR PORT
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';

const [certDir, port] = process.argv.slice(2);
const tls = {
  cert: readFileSync(`${certDir}/tls.crt`),
  key: readFileSync(`${certDir}/tls.key`),
  keepAliveTimeout: 120_000,
};

createServer(tls, (request, response) => {
  const chunks = [];
  request.on('data', (chunk) => chunks.push(chunk));
  request.on('end', () => {
    const { apiVersion, kind, request: review } = JSON.parse(Buffer.concat(chunks).toString());
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify({ apiVersion, kind, response: { uid: review.uid, allowed: true } }));
  });
}).listen(Number(port), '127.0.0.1');
