import type { EventType } from '../../clients/kubernetes/events.js';
import { isDeepStrictEqual } from 'node:util';
import type { ClassResources } from '../../clients/aws/resources.js';
import {
  listCustom,
  NODE_CLAIMS,
  patchNodeClass,
  type ClassPatch,
} from '../../clients/kubernetes/node-classes.js';
import type { NodeClassStatus } from '../../domain/api/ec2-node-class.js';
import { apiVersionOf, EC2_NODE_CLASS } from '../../domain/api/kinds.js';
import { asStored } from '../../domain/json.js';
import { PROFILE_LEDGER } from '../../domain/names.js';
import type { NodeClaim, NodeClass } from '../../domain/node-class/node-class.js';
import type { Account, ProfileLedger } from '../../domain/node-class/profiles.js';
import type { KarpenterPresence } from '../../inspect/karpenter-presence.js';
import type { Services } from '../services.js';

export interface ClassServices extends Pick<Services, 'api' | 'events' | 'log'> {
  aws: ClassResources;
  karpenter: KarpenterPresence;
  refreshMs: number;
}

/** The class changed under a step, which must start again from a fresh read. */
export class Overtaken extends Error {}

/** A Karpenter has appeared. The message says how we know. */
export class StandingBy extends Error {}

/** One step's hold on its class. Every write is fenced by the version that the step has decided from. */
export class ClassHandle {
  constructor(
    readonly services: ClassServices,
    readonly account: Account,
    readonly signal: AbortSignal,
    public nodeClass: NodeClass,
  ) {}

  /** Call before every change, in Kubernetes or in AWS. */
  assertInCharge(): void {
    this.signal.throwIfAborted();
    const reason = this.services.karpenter.standbyReason;
    if (reason) throw new StandingBy(reason);
  }

  uncancellable(): ClassHandle {
    return new ClassHandle(this.services, this.account, new AbortController().signal, this.nodeClass);
  }

  async claims(): Promise<NodeClaim[]> {
    const all = await listCustom(this.services.api, NODE_CLAIMS, this.signal);
    return all.filter(({ className }) => className === this.nodeClass.name);
  }

  setFinalizers(finalizers: readonly string[]): Promise<void> {
    return this.patch({ metadata: { finalizers } });
  }

  setLedger(ledger: ProfileLedger): Promise<void> {
    return this.patch({ metadata: { annotations: { [PROFILE_LEDGER]: JSON.stringify(ledger) } } });
  }

  async setStatus(status: NodeClassStatus): Promise<void> {
    if (!isDeepStrictEqual(asStored(status), this.nodeClass.status)) await this.patch({ status });
  }

  announce(type: EventType, reason: string, message: string): void {
    this.assertInCharge();
    const { name, uid } = this.nodeClass;
    const subject = { apiVersion: apiVersionOf(EC2_NODE_CLASS), kind: EC2_NODE_CLASS.kind, name, uid };
    this.services.events.announce(subject, type, reason, message, { nodeClass: name });
  }

  private async patch(patch: ClassPatch): Promise<void> {
    this.assertInCharge();
    const written = await patchNodeClass(this.services.api, this.nodeClass, patch, this.signal);
    if (!written) throw new Overtaken();
    this.nodeClass = written;
  }
}
