import { isDeepStrictEqual } from 'node:util';
import { listCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLAIMS, NODE_CLASSES } from '../../clients/kubernetes/karpenter.js';
import { erasing } from '../../clients/kubernetes/overrides.js';
import type { NodeClassStatus } from '../../domain/api/ec2-node-class.js';
import { PROFILE_LEDGER } from '../../domain/kubernetes/names.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import type { NodeClass, ProfileLedger } from '../../domain/node-class/node-class.js';
import type { Account } from '../../domain/node-class/profiles.js';
import { asStored } from '../../domain/primitives/json.js';
import { ObjectWriter } from '../object-writer.js';
import type { OwnServices } from '../services.js';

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
