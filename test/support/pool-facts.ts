// Builders for the pure rules of a pool.
import { classManifest, poolManifest } from '../../sandbox/manifests.js';
import { nodeClassSpec } from '../../src/domain/api/ec2-node-class.js';
import { nodePoolSpec } from '../../src/domain/api/node-pool.js';
import { groupMembers } from '../../src/domain/node-pool/members.js';
import { planReplacing } from '../../src/domain/node-pool/replacing.js';
import { planScaling } from '../../src/domain/node-pool/scaling.js';
import { emptyStatus, recordSpecOf } from '../../src/domain/replacement/record.js';
import { aLiveNode, NOW } from './facts.js';

export const HOUR = 3_600_000;

export function aMember(
  name,
  {
    launched = true,
    initialized = launched,
    drifted = false,
    replaces,
    imageID = 'ami-new',
    pods = [],
    pdbs = [],
    node = {},
    ...claim
  } = {},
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
      labels: {},
      status: { providerID: launched ? name : undefined, imageID, conditions },
      ...claim,
    },
    facts: initialized
      ? { node: aLiveNode({ name, uid: name, ...node }), pods, pdbs, services: [], surging: [] }
      : undefined,
  };
}

export const TIMEOUTS = { launchMs: HOUR, registrationMs: HOUR, initializationMs: HOUR };
const CLASS = { name: 'a' };

export function aRecord(status = {}) {
  return { spec: recordSpecOf(TIMEOUTS, { hasClaims: true }), status: { ...emptyStatus(), ...status } };
}

/** Its canary has passed, unless `pool` has another record. */
export function poolFacts(members, spec, pool = {}, more = {}) {
  const record = aRecord({
    canaryPassed: { atMs: 0, resumedAt: '', revision: 'r' },
    services: ['nodes', 'ns/Deployment/app'].map((key) => ({ key, provenOn: ['nodepool/pool'] })),
  });
  return {
    pool: { name: 'pool', className: 'a', pendingRemovals: [], annotations: {}, record, ...pool },
    spec: nodePoolSpec.parse(poolManifest('pool', 'a', spec).spec),
    readiness: { state: 'ready', nodeClass: CLASS, spec: nodeClassSpec.parse(classManifest('a', {}).spec) },
    amis: [{ id: 'ami-new' }],
    revision: 'r',
    specRevision: 'e',
    members,
    ...more,
  };
}

export function planFor(members, spec, pool = {}, readiness = undefined) {
  const facts = poolFacts(members, spec, pool, readiness && { readiness });
  const groups = groupMembers(facts);
  return { ...planReplacing(facts, groups, NOW), scaling: planScaling(facts, groups, NOW) };
}
