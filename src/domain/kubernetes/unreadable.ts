import type { Finding } from '../blockers/blocker.js';

/** An object that exists and that Mortise cannot make sense of. It is never taken for absent. */
export interface Unreadable {
  /** As kubectl would name it: `nodeclaim/default-abc`, `pod/shop/cart-0`. */
  subject: string;
  /** The first field that is wrong, and how. */
  problem: string;
  /** The Node that a pod or a VolumeAttachment is on. */
  nodeName?: string;
  /** The claim that a PersistentVolume is bound to, as `namespace/name`. */
  claim?: string;
}

export function describeUnreadable({ subject, problem }: Unreadable): string {
  return `Mortise cannot read ${subject} (${problem})`;
}

export function unreadableFinding(object: Unreadable): Finding {
  const message = `${describeUnreadable(object)}. Correct that field, or upgrade Mortise.`;
  return { kind: 'ObjectUnreadable', subject: object.subject, message, clearsByItself: false };
}
