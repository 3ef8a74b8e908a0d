import { readFileSync } from 'node:fs';
import { type RequestOptions, request } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import jsonPatch from 'fast-json-patch';

export function tokenOf(server): string {
  return readFileSync(join(server.certDir, 'token'), 'utf8');
}

export function caOf(server): string {
  return readFileSync(join(server.certDir, 'ca.crt'), 'utf8');
}

/** Posts straight to a jobgate, as the API server would. */
export function post(server, path: string, body, options: RequestOptions = {}) {
  const payload = typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body);
  const headers = { 'content-type': 'application/json', ...options.headers };
  return new Promise((resolve, reject) => {
    request(server.url + path, { method: 'POST', ca: options.ca ?? caOf(server), ...options, headers }, (response) => {
      text(response).then((answer) => resolve({ status: response.statusCode, ...JSON.parse(answer) }), reject);
    })
      .on('error', reject)
      .end(payload);
  });
}

/** Throws unless every operation applies. */
export function applyPatch(object: object, patch = []) {
  const copy = JSON.parse(JSON.stringify(object));
  return jsonPatch.applyPatch(copy, JSON.parse(JSON.stringify(patch)), true, true, false).newDocument;
}

/** The object as the API server would store it after this response. */
export function admitted(object: object, response) {
  return applyPatch(object, response.patch && JSON.parse(Buffer.from(response.patch, 'base64').toString()));
}
