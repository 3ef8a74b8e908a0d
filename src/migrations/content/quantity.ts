const QUANTITY = /^([+-]?)(\d{0,40})(?:\.(\d{0,40}))?(?:([KMGTPE]i)|([numkMGTPE])|[eE]([+-]?\d{1,2}))?$/;
const DECIMAL_EXPONENTS: Record<string, number> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };

/**
 * A quantity as a whole number of thousandths, rounded up as the API server rounds resources, so that
 * `0.5` equals `500m` and `1Gi` equals `1024Mi`. Text that is no quantity is returned as it is.
 */
export function milliUnits(quantity: string): string {
  const [, sign, whole = '', fraction = '', binary, decimal, exponent] = QUANTITY.exec(quantity.trim()) ?? [];
  if (whole + fraction === '') return quantity;
  const digits = BigInt(whole + fraction) * 1024n ** BigInt(binary ? 'KMGTPE'.indexOf(binary.charAt(0)) + 1 : 0);
  const scale = 3 - fraction.length + (DECIMAL_EXPONENTS[decimal ?? ''] ?? Number(exponent ?? 0));
  const power = 10n ** BigInt(Math.abs(scale));
  const magnitude = scale >= 0 ? digits * power : (digits + power - 1n) / power;
  return String(sign === '-' ? -magnitude : magnitude);
}
