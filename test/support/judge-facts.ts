// Builders for the judge's rules. The nodes `old` and `other` are on the old version, and `new` and `new-2` on the new one.
import { JudgeFacts } from '../../src/domain/judge/facts.js';
import { workloadKeyOf } from '../../src/domain/kubernetes/objects.js';
import { emptyStatus } from '../../src/domain/replacement/record.js';
import { aLiveNode, aPod, NOW, seconds } from './facts.js';

export const minutes = (count) => seconds(60 * count);
export const ago = (count) => NOW - minutes(count);
export const WEB = 'ns/Deployment/web';
export const VERSION = 'asg/workers';

/** It has been Ready since it was created, an hour ago unless `createdAtMs` says otherwise. */
export function webPod(name, nodeName, { createdAtMs = ago(60), ...fields } = {}) {
  const controller = { kind: 'Deployment', name: 'web' };
  return aPod({
    name,
    nodeName,
    controller,
    createdAtMs,
    startedAtMs: createdAtMs,
    readySinceMs: createdAtMs,
    ...fields,
  });
}

export function aReplacement(name, fields = {}) {
  return {
    name,
    uid: `uid-${name}`,
    group: 'workers',
    step: 'Ready',
    workloads: [],
    blockers: [],
    ...fields,
  };
}

/** `nodes` and `controllers` have the fields that differ from the usual, by name and by key. */
export function judgeFacts({
  pods = [],
  nodes = {},
  controllers = {},
  pdbs = [],
  status = {},
  settings = {},
  nowMs = NOW,
} = {}) {
  const all = ['old', 'other', 'new', 'new-2'].map((name) =>
    aLiveNode({ name, readyChangedAtMs: ago(60), ...nodes[name] }),
  );
  const cluster = {
    nowMs,
    nodeNamed: (name) => all.find((node) => node.name === name),
    podsOn: (name) => pods.filter(({ nodeName }) => nodeName === name),
    pdbsOf: () => pdbs,
    workloadOf: (key) => ({ pods: pods.filter((pod) => workloadKeyOf(pod) === key), ...controllers[key] }),
  };
  const set = {
    name: 'patch',
    settings: {
      soakMs: minutes(10),
      healthTimeoutMs: minutes(10),
      joinTimeoutMs: minutes(15),
      parallel: 1,
      ...settings,
    },
    status: { ...emptyStatus(), ...status },
  };
  const fresh = all.slice(2).map((node) => [node.name, { node, version: VERSION }]);
  return new JudgeFacts(cluster, set, new Map(fresh), all.slice(0, 2));
}

export const known = (ready, fields = {}) => ({
  services: [{ key: WEB, ready, revisions: [''], ...fields }],
});
export const PROVEN = { provenOn: [VERSION] };
export const stayed = (fields) => webPod('stayed', 'other', fields);
export const moved = (minutesAgo, fields) =>
  webPod('moved', 'new', { createdAtMs: ago(minutesAgo), ...fields });
export const restarted = (count, minutesAgo) => ({ restarts: { count, lastAtMs: ago(minutesAgo) } });
export const podsOn = (nodeName, count, fields) =>
  Array.from({ length: count }, (_, index) => webPod(`${nodeName}-${index}`, nodeName, fields));
