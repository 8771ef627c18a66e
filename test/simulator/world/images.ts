// What the scenario's fault does to a machine, and to the pods on it.
export const OLD_VERSION = 1;

/** These show on the node before any pod has to move. */
export const UNFIT_FAULTS = [
  'neverJoins',
  'nodeNeverReady',
  'tainted',
  'badCondition',
  'daemonAbsent',
  'daemonPending',
  'daemonFails',
];
/** These show on the node only after a while. */
export const LATE_NODE_FAULTS = ['kubeletEvicts', 'lateCondition'];
export const POD_FAULTS = ['crashes', 'flaps', 'neverStarts', 'neverReady'];

export function faultOfVersion({ scenario: { fault } }, group, version) {
  const isOfVersion = fault?.versions?.includes(version) ?? version >= (fault?.version ?? 2);
  const isBad = fault && isOfVersion && (fault.group ?? group.name) === group.name;
  return isBad ? fault : undefined;
}

/** The fault that a pod of this workload meets on this machine. */
export function faultOfPod(workload, { fault }) {
  if (!fault) return undefined;
  if (fault.kind === 'daemonFails')
    return workload.kind === 'DaemonSet' ? { kind: 'crashes', afterS: 0 } : undefined;
  const isHit = fault.workload ? fault.workload === workload.name : workload.isService;
  return POD_FAULTS.includes(fault.kind) && isHit ? fault : undefined;
}
