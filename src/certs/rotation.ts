import type { StringMap } from '../basics/wire.ts';
import { certificatesIn, flawOf, isSignedBy, isToken, type KeyPair, newToken, validityOf } from './identity.ts';
import type { Issued } from './issue.ts';

/** Annotate the Secret with a new value of this to rotate the CA now. */
export const ROTATE_ANNOTATION = 'jobgate.io/rotate';
export const VALID_DAYS = 365;
/** Renewal starts when this share of a certificate's life is left. */
const RENEWAL_SHARE = 1 / 3;

/** The contents of the certificate Secret. */
export interface Keys {
  token: string;
  /** Every CA that some replica's certificate may come from. */
  authorities: string[];
  serving?: KeyPair;
  /** Served once the API server has had time to learn its CA. */
  next?: KeyPair;
  /** The last value of the rotate annotation that was acted on. */
  rotated?: string;
}

export interface Circumstances {
  hosts: string[];
  now: number;
  rotateRequest?: string;
  /** These very keys have been in the webhook configurations for the whole overlap. */
  isSettled: boolean;
  /** Issued by cert-manager or by the operator, and served in place of our own; or why it cannot be had. */
  external?: Issued | Error;
  issue(): Promise<Issued>;
}

/**
 * One step of a rotation: publish the next CA beside the old, wait, serve the next certificate, wait, drop
 * the old CA. At each point the API server trusts whatever any replica serves.
 */
export async function advance(keys: Keys, circumstances: Circumstances): Promise<Keys> {
  const { hosts, now, isSettled, external, rotateRequest } = circumstances;
  const isUsable = (pair?: KeyPair): pair is KeyPair =>
    pair !== undefined && !flawOf(pair, hosts, now) && keys.authorities.some((ca) => isSignedBy(pair.cert, ca));

  if (external instanceof Error) {
    // An operator who chose an issuer never gets a certificate of ours.
    if (isUsable(keys.serving)) return keys;
    if (isUsable(keys.next)) return { ...keys, serving: keys.next, next: undefined };
    throw external;
  }
  if (!isUsable(keys.serving)) {
    const issued = external ?? (await circumstances.issue());
    return { ...trusting(keys, issued), serving: pairOf(issued), next: undefined, rotated: rotateRequest };
  }
  if (isUsable(keys.next)) return isSettled ? { ...keys, serving: keys.next, next: undefined } : keys;

  const isDue = external
    ? external.cert !== keys.serving.cert
    : isOld(keys.serving, now) || (rotateRequest !== undefined && rotateRequest !== keys.rotated);
  if (isDue) {
    const issued = external ?? (await circumstances.issue());
    return { ...trusting(keys, issued), next: pairOf(issued), rotated: rotateRequest };
  }
  const { cert } = keys.serving;
  // A CA that is renewed with its old key signs the same certificates, so only the issuer can say which is current.
  const current = external ? certificatesIn(external.ca) : keys.authorities.filter((ca) => isSignedBy(cert, ca));
  if (external && current.some((ca) => !keys.authorities.includes(ca))) return trusting(keys, external);
  return isSettled ? { ...keys, authorities: keys.authorities.filter((ca) => current.includes(ca)) } : keys;
}

function isOld({ cert }: KeyPair, now: number): boolean {
  const { from, to } = validityOf(cert);
  return to - now < (to - from) * RENEWAL_SHARE;
}

function trusting(keys: Keys, { ca }: Issued): Keys {
  return { ...keys, authorities: [...new Set([...keys.authorities, ...certificatesIn(ca)])] };
}

function pairOf({ cert, key }: KeyPair): KeyPair {
  return { cert, key };
}

/** A stored format: see docs/reference.md. */
export function keysFrom(data: StringMap | null | undefined): Keys {
  const text = (key: string): string | undefined =>
    data?.[key] ? Buffer.from(data[key], 'base64').toString() : undefined;
  const pair = (prefix: string): KeyPair | undefined => {
    const [cert, key] = [text(`${prefix}.crt`), text(`${prefix}.key`)];
    return cert && key ? { cert, key } : undefined;
  };
  const token = text('token');
  return {
    token: isToken(token) ? token : newToken(),
    authorities: certificatesIn(text('ca.crt') ?? ''),
    serving: pair('tls'),
    next: pair('next'),
    rotated: text('rotated'),
  };
}

/** As a merge patch of the Secret's data, in which null removes a key. */
export function dataOf({ token, authorities, serving, next, rotated }: Keys): Record<string, string | null> {
  const texts = {
    token,
    'ca.crt': authorities.join(''),
    'tls.crt': serving?.cert,
    'tls.key': serving?.key,
    'next.crt': next?.cert,
    'next.key': next?.key,
    rotated,
  };
  return Object.fromEntries(
    Object.entries(texts).map(([key, text]) => [key, text ? Buffer.from(text).toString('base64') : null]),
  );
}
