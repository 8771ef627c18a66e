// What happens while a rollout runs. Each event waits for a milestone, and then for `afterS`.
//
// Some situations are never played, because no judge could tell them from a bad image:
// - an outage of a service that has no pod left on an old node to compare with;
// - a new node whose kubelet goes silent for good while its instance stays up;
// - an operator, whose size cannot be read, that scales down just as one of its pods is drained.
import { addWorkload, scaleReplicaSet } from './world/controllers.js';
import { loseInstance } from './world/groups.js';
import { OLD_VERSION } from './world/images.js';
import { exitContainer, isActive, syncReadiness } from './world/kubelet.js';
import { silence } from './world/machines.js';
import { applyTerraform, beginUpdate, returnFromStandby, writeStaleSize } from './world/neighbours.js';

function machineFor(world, { node = 0, isNew = false }) {
  const candidates = world.registered.filter(
    ({ version, isAlive }) => isAlive && (version !== OLD_VERSION) === isNew,
  );
  return candidates[node % candidates.length];
}

function groupFor(world, { node = 0 }) {
  const groups = [...world.groups.values()].filter(({ isPool }) => !isPool);
  return groups[node % groups.length];
}

/** For what can only befall an Auto Scaling group. */
const ofGroup = (happen) => (context, event) => {
  const group = groupFor(context.world, event);
  return group && happen(context.world, group, event);
};

function change(world, workload, fields) {
  Object.assign(workload, fields);
  world.changedWorkloads.add(workload);
  world.touch();
}

const isRunning = (pod) => pod.phase === 'Running' && isActive(pod) && pod.machine.isAlive;

/** Each returns what has happened, or nothing if it does not apply just now. */
const EVENTS = {
  deploy({ world, workload }) {
    if (!workload || workload.deploy) return undefined;
    change(world, workload, { deploy: { revision: workload.revision + 1, done: 0 } });
    return `${workload.name} is deployed anew.`;
  },
  brokenDeploy({ world, workload }, { forS }) {
    if (!workload || workload.deploy) return undefined;
    const revision = workload.revision + 10;
    change(world, workload, { deploy: { revision, done: 0 }, brokenRevision: revision });
    if (forS)
      world.after(forS, () => {
        world.tell(`The deploy of ${workload.name} is rolled back.`);
        scaleReplicaSet(world, workload, revision, 0);
        change(world, workload, { deploy: undefined });
      });
    return `${workload.name} is deployed with a revision that crashes on any node.`;
  },
  scaleUp({ world, workload }, { by }) {
    if (!workload) return undefined;
    change(world, workload, { replicas: workload.replicas + by });
    return `${workload.name} is scaled up to ${workload.replicas}.`;
  },
  scaleDown({ world, workload }, { by }) {
    if (!workload) return undefined;
    change(world, workload, { replicas: Math.max(0, workload.replicas - by) });
    return `${workload.name} is scaled down to ${workload.replicas}.`;
  },
  newDeployment({ world }, { replicas }) {
    if (world.workload('late')) return undefined;
    addWorkload(world, { name: 'late', replicas });
    return `Deployment late is created with ${replicas} replicas.`;
  },
  outage({ world, workload }, { forS, how = 'unready' }) {
    const staysOnOldNode = (pod) =>
      isRunning(pod) &&
      pod.isReady &&
      pod.machine.version === OLD_VERSION &&
      !pod.machine.node.spec.unschedulable;
    if (!workload?.pods.some(staysOnOldNode) || workload.outage) return undefined;
    const sync = () => workload.pods.filter(isRunning).forEach((pod) => syncReadiness(world, pod));
    world.announce('outage', workload);
    workload.outage = how;
    world.tell(`${workload.name} has an outage on every node.`);
    sync();
    if (how === 'crashes')
      for (const pod of workload.pods) if (isRunning(pod) && !pod.waiting) exitContainer(world, pod, 1);
    world.after(forS, () => {
      world.tell(`The outage of ${workload.name} is over.`);
      workload.outage = undefined;
      sync();
    });
    return undefined;
  },
  cleanExit({ world, workload }) {
    const pod = workload?.pods.find(
      (one) => isRunning(one) && one.isReady && one.machine.version !== OLD_VERSION,
    );
    if (pod) exitContainer(world, pod, 0);
  },
  deadNode({ world }, { node }) {
    const machine = machineFor(world, { node });
    if (machine) silence(world, machine);
    return machine && `The kubelet of ${machine.name} goes silent for good.`;
  },
  lostInstance({ world }, event) {
    const machine = machineFor(world, event);
    if (machine) loseInstance(world, machine, 'Server.InternalError');
    return machine && `The instance of ${machine.name} fails.`;
  },
  reclaim({ world }, event) {
    const machine = machineFor(world, event);
    if (machine) loseInstance(world, machine, 'Server.SpotInstanceTermination');
    return machine && `EC2 reclaims the spot instance of ${machine.name}.`;
  },
  hold({ world }, { node, forS }) {
    const { name } = machineFor(world, { node }) ?? {};
    const hold = (reason) =>
      world.nodes.patch(name, { metadata: { annotations: { 'mortise.sh/hold': reason } } });
    if (!name) return undefined;
    hold('debugging');
    world.after(forS, () => hold(null) && world.tell(`The hold on ${name} is lifted.`));
    return `${name} is put on hold.`;
  },
  pause({ world, edit }, { forS }) {
    edit({ paused: true });
    world.after(forS, () => {
      world.tell('The pause is lifted.');
      edit({ paused: false });
    });
    return 'The rollout is paused.';
  },
  /** The daily window closes within a minute, and opens again `forS` later. */
  window({ world, edit }, { forS }) {
    const closesAtMs = Math.ceil((world.nowMs + 1) / 60_000) * 60_000;
    const opensAtMs = closesAtMs + Math.ceil(forS / 60) * 60_000;
    const [opens, closes] = [opensAtMs, closesAtMs].map((atMs) => new Date(atMs).toISOString().slice(11, 16));
    edit({ window: `${opens}-${closes}` });
    world.closed = { closesAtMs, opensAtMs };
    world.timeline.at(opensAtMs, () => world.announce('windowOpens'));
    return `The window is set to ${opens}-${closes}.`;
  },
  abort({ edit }) {
    edit({ aborted: true });
    return 'The rollout is aborted.';
  },
  temporalDown({ world }, { forS }) {
    world.isTemporalDown = true;
    world.after(forS, () => {
      world.tell('Temporal is back.');
      world.isTemporalDown = false;
      world.touch();
    });
    return 'Temporal is down.';
  },
  /** After a restart of the API server, the scheduler misses cordons, and no pod wakes a drained node's termination. */
  staleWatches({ world }, { forS }) {
    world.staleNodes = new Map(world.registered.map((machine) => [machine, machine.node]));
    world.after(forS, () => {
      world.tell('The watches have caught up.');
      world.staleNodes = undefined;
      world.touch();
    });
    return "The scheduler's and the operator's watches fall behind.";
  },
  terraformApply: ofGroup((world, group, { withDesired }) => applyTerraform(world, group, withDesired)),
  staleSize: ofGroup((world, group, { by = 0 }) => writeStaleSize(world, group, by)),
  launchesFail: ofGroup((world, group, { forS }) => {
    group.failsUntilMs = world.nowMs + forS * 1000;
    return `The launches of ${group.name} begin to fail.`;
  }),
  standbyReturns: (context, event) =>
    context.mortise.status.remaining > 0 && ofGroup(returnFromStandby)(context, event),
  eksUpdate: (context, event) => {
    const isPlanned = context.mortise.status.plannedAtMs !== undefined;
    return ofGroup((world, group) => beginUpdate(world, group, isPlanned))(context, event);
  },
  temporalLost({ world, mortise }) {
    mortise.temporal.forgetAll();
    world.touch();
    return "Temporal's database is lost.";
  },
};

export const EVENT_KINDS = Object.keys(EVENTS);
export const MILESTONES = ['start', 'launch', 'eviction', 'terminate'];

/** A case may give `run` in place of a kind. Only an event that waits for the `end` happens after it. */
export function scheduleEvents(world, mortise, edit) {
  const waiting = new Set(world.scenario.events);
  const counts = {};
  world.listeners.push((what) => {
    counts[what] = (counts[what] ?? 0) + 1;
    for (const event of waiting) {
      if ((event.on ?? 'start') !== what || counts[what] < (event.nth ?? 1)) continue;
      waiting.delete(event);
      world.after(event.afterS ?? 0, () => {
        if (what !== 'end' && what !== 'before' && mortise.status.endedAtMs !== undefined) return;
        const text = (event.run ?? EVENTS[event.kind])(
          { world, mortise, edit, workload: world.workload(event.workload) },
          event,
        );
        if (typeof text === 'string') world.tell(text);
        world.announce('event', event);
      });
    }
  });
}
