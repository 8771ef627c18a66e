import type { Finding } from '../blockers/blocker.js';
import { NOT_KARPENTER } from '../names/names.js';
import { MINUTE_MS } from '../primitives/time.js';

export const KARPENTER_LEASE = 'karpenter-leader-election';
export const NOT_OWN_MODE = 'The worker does not run with --karpenter-api=own.';

/** Signs of a Karpenter. Each has a `namespace/name`. */
interface KarpenterSigns {
  deployments: readonly { name: string; replicas: number }[];
  leases: readonly { name: string; renewedAtMs?: number }[];
}

/** Why Mortise must leave Karpenter's objects alone just now, if it must. Two owners would delete each other's work. */
export function standbyReason({ deployments, leases }: KarpenterSigns, nowMs: number): string | undefined {
  const wanted = deployments.find(({ replicas }) => replicas > 0);
  if (wanted)
    return `Karpenter's Deployment ${wanted.name} wants replicas (if it is no Karpenter, annotate it ${NOT_KARPENTER}=true)`;
  const held = leases.find(({ renewedAtMs = -Infinity }) => nowMs - renewedAtMs < MINUTE_MS);
  return held && `Karpenter's Lease ${held.name} was renewed in the last minute`;
}

export function standbyFinding(reason: string): Finding {
  const message = `Standing by, because ${reason}.`;
  return { kind: 'StandingBy', subject: 'karpenter', message, clearsByItself: true };
}
