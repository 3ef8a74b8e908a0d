import { createPrivateKey, randomBytes, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { causeOf } from '../basics/errors.ts';

/** PEM text. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** What jobgate serves with, and what the API server needs in order to call it. */
export interface Identity extends KeyPair {
  caBundle: string;
  /** Absent when only a client certificate proves a caller. */
  token?: string;
}

/** Lowercase, because each segment of a webhook's Service path must be a DNS name. */
export function newToken(): string {
  return randomBytes(24).toString('hex');
}

export function isToken(text: string | undefined): text is string {
  return text !== undefined && /^[a-z0-9]{32,63}$/.test(text);
}

/** Why a pair cannot serve these hosts now, or nothing if it can. */
export function flawOf({ cert, key }: KeyPair, hosts: string[], now: number): string | undefined {
  let certificate: X509Certificate;
  try {
    certificate = new X509Certificate(cert);
  } catch {
    return 'tls.crt is not a PEM certificate';
  }
  try {
    if (!certificate.checkPrivateKey(createPrivateKey(key))) return 'tls.key does not belong to tls.crt';
  } catch (error) {
    return `tls.key is not an unencrypted PEM key (${causeOf(error)})`;
  }
  if (Date.parse(certificate.validTo) <= now) return `tls.crt expired on ${certificate.validTo}`;
  const uncovered = hosts.find(
    (host) => !(isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host, { subject: 'never' })),
  );
  return uncovered && `tls.crt is not valid for ${uncovered}`;
}

export function validityOf(cert: string): { from: number; to: number } {
  const { validFrom, validTo } = new X509Certificate(cert);
  return { from: Date.parse(validFrom), to: Date.parse(validTo) };
}

/** The certificates of a bundle, each as PEM text. What does not parse is left out. */
export function certificatesIn(bundle: string): string[] {
  return (bundle.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []).flatMap((pem) => {
    try {
      return new X509Certificate(pem).toString();
    } catch {
      return [];
    }
  });
}

/** Whether `authority` signed `chain` or one of the intermediates that follow it. */
export function isSignedBy(chain: string, authority: string): boolean {
  const { publicKey } = new X509Certificate(authority);
  return certificatesIn(chain).some((cert) => new X509Certificate(cert).verify(publicKey));
}
