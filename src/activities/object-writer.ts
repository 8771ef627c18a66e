// What the activities on Karpenter's objects share: writes with preconditions, retries on conflict, and standing by.
import {
  type CustomPatch,
  type CustomResource,
  patchCustom,
  type Versioned,
} from '../clients/kubernetes/custom.js';
import { isRefusal } from '../clients/kubernetes/api.js';
import type { EventType } from '../clients/kubernetes/events.js';
import { apiVersionOf } from '../domain/api/kinds.js';
import type { Labels } from '../domain/kubernetes/selector.js';
import {
  type Blocked,
  type Blocker,
  dated,
  type Finding,
  kubernetesFinding,
} from '../domain/lifecycle/blocker.js';
import { standbyFinding } from '../domain/ownership/standby.js';
import type { AwsServices, OwnServices } from './services.js';
import { blockedOn } from './temporal.js';

/** The object changed under a step, which must start again from a fresh read. */
export class Conflict extends Error {}

/** A Karpenter has appeared. The message says how we know. */
export class StandingBy extends Error {}

/** Call before every change, in Kubernetes or in AWS. */
export function assertInCharge({ karpenter }: AwsServices, signal: AbortSignal): void {
  signal.throwIfAborted();
  if (karpenter.standbyReason) throw new StandingBy(karpenter.standbyReason);
}

/** Turns standing by, or a refusal by Kubernetes, into a blocker. Any other error is rethrown. */
export function obstacleOf(error: unknown, subject: string): Finding {
  if (error instanceof StandingBy) return standbyFinding(error.message);
  if (isRefusal(error)) return kubernetesFinding(error.message, subject);
  throw error;
}

/** Runs `pass` again until it meets no conflict. */
export async function retryOnConflict<T>(
  subject: string,
  shown: readonly Blocker[],
  pass: () => Promise<T>,
): Promise<T | Blocked> {
  for (;;) {
    try {
      return await pass();
    } catch (error) {
      if (!(error instanceof Conflict))
        return blockedOn(dated([obstacleOf(error, subject)], shown, Date.now()), shown);
    }
  }
}

/** Returns false on a conflict. It is for a write that the next reconcile will make up for. */
export async function unlessConflict(write: Promise<void>): Promise<boolean> {
  try {
    await write;
    return true;
  } catch (error) {
    if (error instanceof Conflict) return false;
    throw error;
  }
}

/** Writes to one object. Each write has as its precondition the resourceVersion that the activity decided from. */
export class ObjectWriter<T extends Versioned & { annotations: Labels }> {
  constructor(
    readonly services: OwnServices,
    private readonly resource: CustomResource<T>,
    public object: T,
    readonly signal: AbortSignal,
  ) {}

  assertInCharge(): void {
    assertInCharge(this.services, this.signal);
  }

  async patch(patch: CustomPatch): Promise<void> {
    this.assertInCharge();
    const written = await patchCustom(this.services.api, this.resource, this.object, patch, this.signal);
    if (!written) throw new Conflict();
    this.object = written;
  }

  /** Writes only if that changes something. `null` erases. */
  async annotate(annotations: Record<string, string | null>): Promise<void> {
    if (Object.entries(annotations).some(([key, value]) => (this.object.annotations[key] ?? null) !== value))
      await this.patch({ metadata: { annotations } });
  }

  event(type: EventType, reason: string, message: string): void {
    this.assertInCharge();
    const { kind } = this.resource;
    const { name, uid } = this.object;
    const subject = { apiVersion: apiVersionOf(kind), kind: kind.kind, name, uid };
    this.services.events.recordAndLog(subject, type, reason, message, { [kind.kind.toLowerCase()]: name });
  }
}
