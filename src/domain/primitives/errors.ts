/** Something the user must put right. The message names the cause and the fix, and needs no stack. */
export class UserError extends Error {
  override name = 'UserError';
}

export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // Node reports a refused dual-stack connection as an AggregateError with no message of its own.
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0]);
  const cause = error.cause === undefined ? '' : messageOf(error.cause);
  return error.message.includes(cause) ? error.message : `${error.message}: ${cause}`;
}

/** A denial is the user's to fix only if it lasts, since permissions take a moment to load and to spread. */
export class AccessDenied extends UserError {}
