// How activities write to Karpenter's objects: with preconditions, and starting again on a conflict.
import { isDeepStrictEqual } from 'node:util';
import type { EventType } from '../../clients/kubernetes/events.js';
import type { Resource } from '../../clients/kubernetes/informer.js';
import {
  type CustomPatch,
  type CustomResource,
  deleteObject,
  listCustom,
  NODE_CLAIMS,
  NODE_CLASSES,
  patchCustom,
  readCustom,
  type Versioned,
} from '../../clients/kubernetes/karpenter.js';
import { erasing } from '../../clients/kubernetes/overrides.js';
import { countDisruption } from '../../clients/metrics.js';
import type { NodeClassStatus } from '../../domain/api/ec2-node-class.js';
import { apiVersionOf, type Kind } from '../../domain/api/kinds.js';
import { type Blocker, explain, type Finding } from '../../domain/blockers/blocker.js';
import { type ConditionUpdate, trueCondition } from '../../domain/kubernetes/conditions.js';
import type { Identity } from '../../domain/kubernetes/objects.js';
import { DELETION_CAUSE, PROFILE_LEDGER } from '../../domain/names/names.js';
import { launchAnnotation, type LaunchRecord } from '../../domain/node-claim/launch-record.js';
import { launchedProviderId, type NodeClaim, updatedConditions } from '../../domain/node-claim/node-claim.js';
import type { Cause } from '../../domain/node-claim/stage.js';
import type { Account, NodeClass, ProfileLedger } from '../../domain/node-class/node-class.js';
import { asStored } from '../../domain/primitives/json.js';
import type { Labels } from '../../domain/primitives/label-selectors.js';
import { oneLine } from '../../domain/primitives/text.js';
import type { Waiting } from '../../domain/temporal/step.js';
import { blockersOfFailure } from './failures.js';
import { assertInCharge, type OwnServices, StandingBy } from './services.js';
import { spareInstance } from './stray-instances.js';
import { blockedOn } from './temporal.js';

/** The object changed under a step, which must start again from a fresh read. */
export class Conflict extends Error {}

/** Runs `pass` again until it meets no conflict. Any other failure becomes a blocker. */
export async function retryOnConflict<T>(
  { events, clock }: OwnServices,
  {
    kind,
    object,
    shown,
    signal,
  }: { kind: Kind; object: Identity; shown: readonly Blocker[]; signal: AbortSignal },
  pass: () => Promise<T>,
): Promise<T | Waiting> {
  for (;;) {
    const startedAtMs = clock.now();
    try {
      return await pass();
    } catch (error) {
      if (error instanceof Conflict) continue;
      const subject = `${kind.kind.toLowerCase()}/${object.name}`;
      const blockers = blockersOfFailure(error, { subject, shown, startedAtMs, signal });
      // While Mortise stands by, it writes nothing at all about Karpenter's objects.
      if (!(error instanceof StandingBy))
        events.recordInstead({ apiVersion: apiVersionOf(kind), kind: kind.kind, ...object }, blockers);
      return blockedOn(blockers, shown);
    }
  }
}

/** Returns false on a conflict. It is for a write that the next reconcile will make up for. */
export async function unlessConflict(write: Promise<unknown>): Promise<boolean> {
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

  /** Reads another object from the API server. */
  read<Other>(resource: Resource<Other>, name: string): Promise<Other | undefined> {
    return readCustom(this.services.api, resource, name, this.signal);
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

  /** Records an Event for each finding that needs a person. Its reason is the finding's kind, unless one is given. */
  warnOfLasting(findings: readonly Finding[], reason?: string): void {
    for (const finding of findings)
      if (!finding.clearsByItself) this.event('Warning', reason ?? finding.kind, explain(finding));
  }
}

export class ClaimWriter extends ObjectWriter<NodeClaim> {
  constructor(services: OwnServices, claim: NodeClaim, signal: AbortSignal) {
    super(services, NODE_CLAIMS, claim, signal);
  }

  get claim(): NodeClaim {
    return this.object;
  }

  async setConditions(updates: readonly ConditionUpdate[], dropped?: readonly string[]): Promise<void> {
    const conditions = updatedConditions(this.claim, updates, this.services.clock.now(), dropped);
    if (conditions) await this.patch({ status: { conditions } });
  }

  setLaunch(record: LaunchRecord): Promise<void> {
    return this.patch({ metadata: { annotations: launchAnnotation(record) } });
  }

  spareInstance(): Promise<void> {
    return spareInstance(this.services, launchedProviderId(this.claim), (reason, message) =>
      this.event('Warning', reason, message),
    );
  }

  /** Runs `write` on the latest claim until it succeeds. It is for EC2's answers, which no edit of the claim can undo. */
  async retryOnFreshRead(write: () => Promise<void>): Promise<void> {
    for (;;) {
      try {
        await write();
        return;
      } catch (error) {
        if (!(error instanceof Conflict)) throw error;
        const now = await this.read(NODE_CLAIMS, this.claim.name);
        if (now?.uid !== this.claim.uid) throw error;
        this.object = now;
      }
    }
  }

  /** Writing the cause first is also the precondition: a claim that has changed since it was judged is not deleted. */
  async delete(type: EventType, { reason, message }: Cause): Promise<void> {
    if (reason === 'Drifted') await this.setConditions([trueCondition('DisruptionReason', reason, reason)]);
    await this.patch({ metadata: { annotations: { [DELETION_CAUSE]: oneLine(message, 1000) } } });
    if (!(await deleteObject(this.services.api, NODE_CLAIMS, this.claim, this.signal))) return;
    this.event(type, reason, `Deleted the claim. ${message}`);
    countDisruption(this.claim, reason, type === 'Warning');
  }
}

export class ClassWriter extends ObjectWriter<NodeClass> {
  constructor(services: OwnServices, nodeClass: NodeClass, signal: AbortSignal) {
    super(services, NODE_CLASSES, nodeClass, signal);
  }

  get nodeClass(): NodeClass {
    return this.object;
  }

  get account(): Account {
    return this.services.account;
  }

  uncancellable(): ClassWriter {
    return new ClassWriter(this.services, this.nodeClass, new AbortController().signal);
  }

  async claims(): Promise<NodeClaim[]> {
    const all = await listCustom(this.services.api, NODE_CLAIMS, this.signal);
    return all.filter(({ className }) => className === this.nodeClass.name);
  }

  setFinalizers(finalizers: readonly string[]): Promise<void> {
    return this.patch({ metadata: { finalizers } });
  }

  setLedger(ledger: ProfileLedger): Promise<void> {
    return this.annotate({ [PROFILE_LEDGER]: JSON.stringify(ledger) });
  }

  async setStatus(status: NodeClassStatus): Promise<void> {
    if (isDeepStrictEqual(asStored(status), this.nodeClass.status)) return;
    const erased = erasing(Object.keys(this.nodeClass.status));
    await this.patch({ status: { ...erased, ...asStored(status) } });
  }
}
