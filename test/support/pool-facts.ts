// Builders for the pure rules of a pool.
import { nodePoolSpec } from '../../src/domain/api/node-pool.js';
import { groupMembers } from '../../src/domain/node-pool/members.js';
import { judgePair, planRollout, planScaling } from '../../src/domain/node-pool/plan.js';
import { poolManifest } from '../../src/sandbox/manifests.js';
import { aLiveNode, NOW } from './facts.js';

export const HOUR = 3_600_000;

export function aMember(
  name,
  { launched = true, initialized = launched, drifted = false, replaces, pods = [], node = {}, ...claim } = {},
) {
  const conditions = [
    initialized && { type: 'Initialized', status: 'True' },
    drifted && { type: 'Drifted', status: 'True', reason: 'AMIDrift' },
  ].filter(Boolean);
  return {
    claim: {
      name,
      uid: name,
      createdAtMs: 0,
      annotations: replaces ? { 'mortise.sh/replaces': replaces } : {},
      status: { providerID: launched ? name : undefined, conditions },
      ...claim,
    },
    facts: initialized
      ? { node: aLiveNode({ name, ...node }), pods, pdbs: [], services: [], surging: [] }
      : undefined,
  };
}

export function planFor(members, spec, pool = {}, readiness = { state: 'ready' }) {
  const facts = {
    initializationMs: HOUR,
    pool: { name: 'pool', pendingRemovals: [], annotations: { 'mortise.sh/proven-revision': 'r' }, ...pool },
    spec: nodePoolSpec.parse(poolManifest('pool', 'a', spec).spec),
    readiness,
    revision: 'r',
    members,
  };
  const roster = groupMembers(facts);
  return {
    ...planRollout(facts, roster, NOW),
    scaling: planScaling(facts, roster, NOW),
    verdicts: roster.pairs.map((pair) => judgePair(pair, facts, NOW)),
  };
}
