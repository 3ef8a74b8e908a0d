import { isJsonObject } from '../basics/wire.ts';

/** The API server answered, and said no. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }

  static fromResponse(status: number, body: string): ApiError {
    try {
      const parsed: unknown = JSON.parse(body);
      if (isJsonObject(parsed) && typeof parsed.message === 'string') return new ApiError(status, parsed.message);
    } catch {
      // Proxies and the rate limiter answer in plain text.
    }
    return new ApiError(status, `the API server answered HTTP ${status}`);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** For `.catch()`: turns the given HTTP statuses into `undefined`. */
export function ignoreStatus(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasStatus(error, ...statuses)) throw error;
  };
}

/** A conflict only means that the object has moved on. */
export function isConflict(error: unknown): boolean {
  return hasStatus(error, 409);
}
