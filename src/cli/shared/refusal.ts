import { isRefusal } from '../../clients/kubernetes/errors.js';
import { UserError } from '../../domain/primitives/errors.js';

export function explainRefusal(error: unknown): never {
  throw isRefusal(error) ? new UserError(`Kubernetes refused it: ${error.message}`, { cause: error }) : error;
}
