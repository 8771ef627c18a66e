// What `mortise selftest` concludes from what it has seen.
import type { RolloutStatus } from '../api/node-rollout.js';
import { isLive, type Node, type Pod, qualifiedName } from '../kubernetes/objects.js';
import { SELFTEST } from '../names/names.js';
import { counted, listed, sample } from '../primitives/text.js';
import { formatRoughly } from '../primitives/time.js';
import type { Group, GroupMember, Launches } from '../replacement/group.js';
import { recordedNodes } from '../rollout/ledger.js';

export const MAX_NODES = 5;

export interface Check {
  claim: string;
  /** What was seen instead. A check that has held has none. */
  problem?: string;
}

function check(claim: string, problem: string | false | undefined): Check {
  return problem ? { claim, problem: withoutAccount(problem) } : { claim };
}

/** The report is meant to be passed on, and AWS's messages name the account. */
export function withoutAccount(text: string): string {
  return text.replace(/arn:[\w-]+:[^\s"]+/g, '<ARN>').replace(/\b\d{12}\b/g, '<account>');
}

/** Why the group is not one that has been set aside, if it is not. */
export function whyNotSetAside(
  { name, desired, members }: Group,
  nodes: readonly Node[],
  pods: readonly Pod[],
): string | undefined {
  const strangers = pods.filter(
    (pod) => isLive(pod) && !pod.isDaemon && !pod.isStatic && !(SELFTEST.label in pod.labels),
  );
  if (strangers.length > 0)
    return `Group ${name} runs ${listed(sample(strangers.map(qualifiedName), 3))}. Choose one that runs only DaemonSets; a taint keeps it so.`;
  if (desired < 1 || desired > MAX_NODES)
    return `Group ${name} has a desired capacity of ${desired}. Give it 1 to ${MAX_NODES}.`;
  const ready = nodes.filter((node) => node.ready && !node.unschedulable).length;
  if (ready === desired && members.length === desired) return undefined;
  return `Group ${name} wants ${counted(desired, 'instance')}, and has ${counted(members.length, 'member')} with ${counted(ready, 'Ready, schedulable Node')} in this cluster. Wait until those agree.`;
}

function stayedUp({ workloadLog = [] }: RolloutStatus, key: string): Check {
  const record = workloadLog.find((one) => one.key === key);
  return check(
    'The workload moved, and always had a Ready pod',
    record ? record.fewestReady === 0 && 'it had none' : 'no pod of it was evicted',
  );
}

export function checksOfGood(status: RolloutStatus, size: number, key: string): Check[] {
  const { phase, replaced, message = '', networkNotChecked } = status;
  return [
    check(
      `A good rollout replaced ${counted(size, 'node')}`,
      (phase !== 'Complete' || replaced !== size) && `it is ${phase ?? 'not started'}. ${message}`,
    ),
    check("Each new node's network was tried first", networkNotChecked),
    stayedUp(status, key),
  ];
}

export function checksOfBad(status: RolloutStatus, key: string): Check[] {
  const { halt, replaced, message = '', healing } = status;
  const isForWorkload = halt?.reason === 'PodsCrashing' && healing?.workloads.includes(key);
  const problem = isForWorkload ? replaced > 0 && 'it terminated an old node first' : message || 'it did not';
  return [check('A rollout halted when the workload crashed on a new node', problem), stayedUp(status, key)];
}

interface Aftermath {
  /** The group before the first rollout, and its members after it. */
  found: Group;
  kept: readonly string[];
  group: Group;
  nodes: readonly Node[];
  /** The instances that carry the group's tag, and are pending or running. */
  living: readonly string[];
  probes: readonly Pod[];
}

export function checksOfAftermath({ found, kept, group, nodes, living, probes }: Aftermath): Check[] {
  const settingsOf = ({ min, max, desired, suspended, source, members }: Group): string =>
    JSON.stringify({
      min,
      max,
      desired,
      suspended: suspended.toSorted(),
      source,
      protected: members.filter((one) => one.isProtected).length,
    });
  const ids = group.members.flatMap(({ id, lifecycle }) => (lifecycle === 'InService' ? id : []));
  const those = (what: readonly string[]): string | false => what.length > 0 && listed(sample(what));
  const marked = nodes.filter(
    ({ rollout, unschedulable, taints }) =>
      rollout ?? (unschedulable || taints.some(({ key }) => key.startsWith('mortise.sh/'))),
  );
  return [
    check('The halt kept the old nodes in service', those(kept.filter((id) => !ids.includes(id)))),
    check(
      "The group's settings are as they were found",
      settingsOf(found) !== settingsOf(group) &&
        `they were ${settingsOf(found)}, and are ${settingsOf(group)}`,
    ),
    check('No instance is left over', those(living.filter((id) => !kept.includes(id)))),
    check(
      'No Node is left cordoned or marked, and no probe is left',
      those([...marked, ...probes].map(({ name }) => name)),
    ),
  ];
}

export interface Observation {
  question: string;
  answer: string;
}

/** What AWS does not document, and an emulator cannot tell. `seen` has each member in each state that it was seen in. */
export function observationsOf(
  group: Group,
  { usual }: Launches,
  good: RolloutStatus,
  seen: readonly GroupMember[],
): Observation[] {
  const zoneOf = (id: string | undefined): string | undefined =>
    seen.find((member) => member.id === id)?.zone;
  const pairs = recordedNodes(good);
  const inZone = pairs.filter((pair) => zoneOf(pair.old.instanceId) === zoneOf(pair.new?.instanceId)).length;
  const notTried = 'Not tried, since a rollout does that only when something else has gone wrong.';
  const answers = {
    'Which zone wins a tie?':
      group.zones.length > 1
        ? `${inZone} of ${counted(pairs.length, 'new node')} came in the old node's zone, with ${counted(group.desired, 'node')} in ${counted(group.zones.length, 'zone')}.`
        : 'Not tried, since the group has one zone.',
    'Which states does a member pass through?': [...new Set(seen.map(({ lifecycle }) => lifecycle))].join(
      ', ',
    ),
    'How long does a new node take to be fit?': good.pace?.measured
      ? `About ${formatRoughly(good.pace.bootMs)}.`
      : 'Not measured.',
    "Can a group with resolve:ssm: be resized under Mortise's policy?":
      usual.imageId === undefined
        ? "Not tried, since the template's image is no parameter."
        : pairs.length > 0
          ? 'This one was rolled.'
          : 'This one was not rolled.',
    'What does lowering the capacity just after raising it do?': notTried,
    'Can a member in Pending:Wait be terminated?': notTried,
    'Is a read just after a write stale?': 'Not seen from here, since the worker makes the writes.',
  };
  return Object.entries(answers).map(([question, answer]) => ({ question, answer }));
}
