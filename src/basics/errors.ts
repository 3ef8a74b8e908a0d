/** The code of a system error, such as `ENOENT`. Empty for any other. */
export function codeOf(error: unknown): string {
  return error instanceof Error && 'code' in error ? String(error.code) : '';
}

export function causeOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return causeOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}
