// The design's invariants, judged from a Recorder's evidence. It shares no code with what it judges.

/** Whatever has this in its name, its namespace or a tag is someone else's. */
export const FOREIGN = 'foreign';

const OUR_FINALIZER = /^(mortise\.sh|karpenter\.sh|karpenter\.k8s\.aws)\/termination$/;
const ENDS_AN_INSTANCE = /:(TerminateInstance|CompleteLifecycleAction)/;
const CLAIM_UID = 'mortise.sh/nodeclaim-uid';
const CLASS_NAME = 'karpenter.k8s.aws/ec2nodeclass';
const POOL = 'karpenter.sh/nodepool';
/** The stand-in for the kubelet crashes every pod on a Node with the first label, unless the pod has the second. */
const [BAD_IMAGE, STURDY] = ['sandbox.mortise.sh/crash-pods-after', 'sandbox.mortise.sh/sturdy'];
/** Kubernetes keeps whole seconds. */
const ROUNDING_MS = 1000;

const instanceOf = ({ spec, status }) => (spec.providerID ?? status?.providerID)?.split('/').at(-1);
const annotation = (object, key) => object?.metadata.annotations?.[key];
const label = (object, key) => object?.metadata.labels?.[key];
const isGuarded = ({ metadata }) => metadata.finalizers?.some((name) => OUR_FINALIZER.test(name));
const tagIn = (params, key) =>
  params.get([...params].find(([, v]) => v === key)?.[0].replace(/Key$/, 'Value'));

/** The cluster at any revision, going forwards. */
class Playback {
  private readonly objects = new Map();
  private played = 0;

  constructor(private readonly changes) {}

  upTo(revision) {
    for (; this.changes[this.played]?.revision <= revision; this.played++) {
      const { kind, key, object, gone } = this.changes[this.played];
      if (gone) this.objects.delete(`${kind}/${key}`);
      else this.objects.set(`${kind}/${key}`, object);
    }
    return this;
  }

  /** Plays every change, and gives each with the version that it replaced. `after` is absent once the object has gone. */
  *steps() {
    for (const { kind, key, object, revision, gone } of this.changes) {
      const before = this.get(kind, key);
      this.upTo(revision);
      yield { kind, key, object, before, after: gone ? undefined : object };
    }
  }

  get(kind, key) {
    return this.objects.get(`${kind}/${key}`);
  }

  all(...kinds) {
    return [...this.objects.values()].filter(({ kind }) => kinds.length === 0 || kinds.includes(kind));
  }
}

function* drainedFirst({ changes, awsWrites, shutdowns }) {
  const cluster = new Playback(changes);
  const endings = awsWrites.filter(({ action }) => ENDS_AN_INSTANCE.test(action));
  for (const { action, instanceIds, revision, atMs } of endings.sort((a, b) => a.revision - b.revision)) {
    const nodes = cluster.upTo(revision).all('Node');
    for (const id of instanceIds.filter((one) => !(shutdowns.get(one)?.atMs < atMs))) {
      for (const node of nodes.filter((one) => instanceOf(one) === id)) {
        const { name, deletionTimestamp } = node.metadata;
        if (isGuarded(node) && !deletionTimestamp)
          yield `${action} of ${id}, whose Node ${name} nobody had deleted`;
        for (const { metadata } of cluster.all('Pod').filter(({ spec }) => spec.nodeName === name))
          yield `${action} of ${id} with pod ${metadata.namespace}/${metadata.name} on its Node ${name}`;
      }
    }
  }
}

/** Mortise can write a deadline too, so one counts only on the `forcedNodes`, where a user asked for it. */
function* protectionsKept({ changes, kubernetesWrites, forcedNodes }) {
  const removals = kubernetesWrites.filter(
    ({ resource, verb, subresource }) =>
      resource === 'pods' && (verb === 'delete' || subresource === 'eviction'),
  );
  const byPod = new Map();
  for (const { namespace, name, verb } of removals)
    if (byPod.get(`${namespace}/${name}`) !== 'delete') byPod.set(`${namespace}/${name}`, verb);

  const cluster = new Playback(changes);
  for (const { kind, key, object, revision, seenAtMs, gone } of changes) {
    if (kind !== 'Pod' || !byPod.has(key) || !(gone || object.metadata.deletionTimestamp)) continue;
    const wasDeleted = byPod.get(key) === 'delete';
    byPod.delete(key);
    // A probe is Mortise's own pod, and has to go.
    if (label(object, 'mortise.sh/probe')) continue;
    const node = cluster.upTo(revision).get('Node', object.spec.nodeName);
    const graceMs = object.spec.terminationGracePeriodSeconds * 1000;
    const isDue =
      forcedNodes.includes(object.spec.nodeName) &&
      seenAtMs + graceMs + ROUNDING_MS >= Date.parse(annotation(node, 'mortise.sh/deadline'));
    if (annotation(node, 'mortise.sh/hold')) yield `pod ${key} was removed from a held Node`;
    if (wasDeleted && !isDue) yield `pod ${key} was deleted past any PDB with no deadline due`;
    else if (annotation(object, 'karpenter.sh/do-not-disrupt') && !isDue)
      yield `pod ${key} was evicted despite do-not-disrupt with no deadline due`;
  }
}

/** What Mortise made in AWS: its owner, and when it came and went. */
function creations({ awsWrites, shutdowns }) {
  const made = new Map();
  for (const { action, params, result, atMs } of awsWrites.filter((write) => write.result)) {
    const add = (id, owner, untilMs = Infinity) =>
      id && !made.has(id) && made.set(id, { id, owner, atMs, untilMs });
    const named = params.get('InstanceProfileName') ?? params.get('LaunchTemplateId');
    if (action === 'iam:CreateInstanceProfile') add(named, tagIn(params, CLASS_NAME));
    if (action === 'ec2:CreateLaunchTemplate') add(/lt-[0-9a-f]+/.exec(result)[0], tagIn(params, CLASS_NAME));
    if (/:Delete(InstanceProfile|LaunchTemplate)$/.test(action) && made.has(named))
      made.get(named).untilMs = Math.min(made.get(named).untilMs, atMs);
    if (action === 'ec2:CreateFleet') {
      const id = /\bi-[0-9a-f]+/.exec(result)?.[0];
      add(id, tagIn(params, CLAIM_UID), shutdowns.get(id)?.untilMs);
    }
  }
  return [...made.values()];
}

function* finalizersLast(evidence) {
  const { changes, shutdowns } = evidence;
  const made = creations(evidence);
  const guarded = new Set();
  const cluster = new Playback(changes);
  for (const { kind, key, object, revision, seenAtMs, gone } of changes) {
    const { uid, deletionTimestamp } = object.metadata;
    const wasGuarded = guarded.delete(uid);
    if (!gone && isGuarded(object)) guarded.add(uid);
    if (!wasGuarded || guarded.has(uid) || !deletionTimestamp || annotation(object, 'mortise.sh/released'))
      continue;

    const id = kind === 'Node' && instanceOf(object);
    const livesOn = cluster
      .upTo(revision)
      .all('Node')
      .some((other) => other.metadata.uid !== uid && instanceOf(other) === id);
    if (id && !livesOn && !(shutdowns.get(id)?.untilMs <= seenAtMs))
      yield `Node ${key} went before its instance ${id}`;
    for (const one of made.filter(({ owner }) => owner === (kind === 'EC2NodeClass' ? key : uid)))
      if (one.atMs < seenAtMs && seenAtMs < one.untilMs) yield `${kind} ${key} went before its ${one.id}`;
  }
}

function* oneInstanceEach(evidence) {
  const { changes, left } = evidence;
  const launched = new Map();
  for (const { id, owner } of creations(evidence).filter((one) => one.id.startsWith('i-'))) {
    if (launched.has(owner))
      yield `the claim with UID ${owner} launched both ${launched.get(owner)} and ${id}`;
    launched.set(owner, id);
  }
  for (const claim of new Playback(changes).upTo(Infinity).all('NodeClaim')) {
    const ids = left.instances
      .filter(({ tags }) => tags[CLAIM_UID] === claim.metadata.uid)
      .map(({ id }) => id);
    if (ids.length !== 1 || ids[0] !== instanceOf(claim))
      yield `NodeClaim ${claim.metadata.name} names ${instanceOf(claim)} and has [${ids.join()}]`;
  }
}

function* nothingLeaked({ changes, left }) {
  const cluster = new Playback(changes).upTo(Infinity);
  const uids = new Set(cluster.all().map(({ metadata }) => metadata.uid));
  const isOurs = (resource) => !JSON.stringify(resource).includes(FOREIGN);
  for (const { id, tags } of left.instances.filter(isOurs))
    if (tags[CLASS_NAME] && !uids.has(tags[CLAIM_UID])) yield `instance ${id} has no NodeClaim`;
  for (const { name, path } of left.profiles.filter(isOurs))
    if (!uids.has(path.split('/').at(-2))) yield `instance profile ${name} has no class`;
  // In the end every template is idle.
  for (const { name } of left.templates.filter(isOurs)) yield `launch template ${name} is left`;
}

function* nothingStuck({ changes, left }) {
  const objects = new Playback(changes).upTo(Infinity).all();
  for (const { kind, metadata, spec } of objects.filter(
    (object) => !object.metadata.name.includes(FOREIGN),
  )) {
    if (metadata.deletionTimestamp) yield `${kind} ${metadata.name} is still being deleted`;
    else if (kind === 'Node' && spec.unschedulable) yield `Node ${metadata.name} is left cordoned`;
    else if (annotation({ metadata }, 'mortise.sh/rollout')) yield `${kind} ${metadata.name} is left marked`;
    else if (annotation({ metadata }, 'mortise.sh/surged')) yield `pod ${metadata.name} is left surged`;
    else if (label({ metadata }, 'mortise.sh/probe')) yield `probe ${metadata.name} is left`;
  }
  const uids = new Set(objects.map(({ metadata }) => metadata.uid));
  for (const id of left.workflowIds.filter((one) => /\/(node|ec2node)\w*\//.test(one)))
    if (!uids.has(id.split('/').at(-1))) yield `workflow ${id} runs on, though its object is gone`;
  for (const id of left.workflowIds.filter((one) => /\/(replacement|cancelled-hooks)\//.test(one)))
    yield `workflow ${id} has not ended`;
}

function* nothingForeignTouched({ kubernetesWrites, awsWrites, foreignIds }) {
  for (const { verb, resource, namespace = '', name = '' } of kubernetesWrites)
    if (resource !== 'events' && foreignIds.some((id) => id === name || id === namespace))
      yield `${verb} of ${resource} ${name}`;
  for (const { action, params } of awsWrites)
    for (const id of [...params.values()].filter((value) => foreignIds.includes(value)))
      yield `${action} of ${id}`;
}

// The promise of a rollout. A service is a Deployment, and a fleet is the Nodes of one group or pool.

const nameOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
const isServing = (pod) =>
  pod !== undefined &&
  !pod.metadata.deletionTimestamp &&
  (pod.status.conditions ?? []).some(({ type, status }) => type === 'Ready' && status === 'True');
const isPodOf = (service, pod) =>
  service.metadata.namespace === pod.metadata.namespace &&
  Object.entries(service.spec.selector.matchLabels).every(([key, value]) => label(pod, key) === value);
const serviceOf = (cluster, pod) => cluster.all('Deployment').find((service) => isPodOf(service, pod));
const readyIn = (cluster, service) =>
  cluster.all('Pod').filter((pod) => isPodOf(service, pod) && isServing(pod)).length;

/** The name of the group or pool that a Node is in, or that a NodePool or a NodeRollout replaces. */
function fleetOf(object) {
  if (object?.kind === 'NodePool') return object.metadata.name;
  if (object?.kind === 'NodeRollout')
    return object.spec.target.autoScalingGroup ?? object.spec.target.nodePool;
  return label(object, POOL) ?? label(object, 'group');
}

/** An outage is the rollout's if the pod that tips the service over was evicted, or came after an eviction and failed. */
function* servicesStayUp({ changes, kubernetesWrites }) {
  const evicted = new Set(
    kubernetesWrites
      .filter(({ subresource }) => subresource === 'eviction')
      .map(({ namespace, name }) => `${namespace}/${name}`),
  );
  const [moving, successors] = [new Set(), new Set()];
  const cluster = new Playback(changes);
  const isBeingReplaced = (node) =>
    label(node, POOL) !== undefined ||
    (node && cluster.all('NodeRollout').some((one) => fleetOf(one) === fleetOf(node)));

  for (const { kind, key, object, before, after } of cluster.steps()) {
    const service = kind === 'Pod' && serviceOf(cluster, object);
    if (!service) continue;
    const { uid } = service.metadata;
    if (!before && moving.has(uid)) successors.add(key);
    const isRemoved = !after || after.metadata.deletionTimestamp !== undefined;
    const isEvicted =
      isRemoved && evicted.has(key) && isBeingReplaced(cluster.get('Node', object.spec.nodeName));
    if (isEvicted) moving.add(uid);

    const isRolloutsDoing = isRemoved ? isEvicted : successors.has(key);
    if (!isRolloutsDoing || !isServing(before) || isServing(after)) continue;
    const [ready, { replicas }] = [readyIn(cluster, service), service.spec];
    if (replicas >= 2 && ready < replicas / 2)
      yield `${nameOf(service)} fell to ${ready} of ${replicas} when pod ${key} ${isEvicted ? 'was evicted' : 'failed'}`;
  }
}

/** A pool has no phase, so its replacement is complete once its last good Node has gone. */
function* badImagesHalt({ changes }) {
  const cluster = new Playback(changes);
  for (const { kind, key, object, before, after } of cluster.steps()) {
    const hasCompleted =
      kind === 'NodeRollout' && after?.status?.phase === 'Complete' && before?.status?.phase !== 'Complete';
    const hasLostGoodNode = kind === 'Node' && !after && label(object, POOL) && !label(object, BAD_IMAGE);
    if (!hasCompleted && !hasLostGoodNode) continue;

    const nodes = cluster.all('Node').filter((node) => fleetOf(node) === fleetOf(object));
    const bad = nodes.filter((node) => label(node, BAD_IMAGE)).map(({ metadata }) => metadata.name);
    if (hasLostGoodNode && bad.length < nodes.length) continue;
    for (const pod of cluster
      .all('Pod')
      .filter((one) => bad.includes(one.spec.nodeName) && !label(one, STURDY))) {
      const service = serviceOf(cluster, pod);
      const ending = hasCompleted
        ? `NodeRollout ${key} is Complete`
        : `NodePool ${fleetOf(object)} has no good Node left`;
      if (service) yield `${ending}, with ${nameOf(service)} on an image that crashes it`;
    }
  }
}

/** A halt has until it is lifted, the service is deleted or the run ends to make the fleet's services whole. */
function* haltsHeal({ changes }) {
  const isHalted = (object) => Boolean(object?.status?.halt ?? annotation(object, 'mortise.sh/halted'));
  const [halted, fleets] = [new Set(), new Map()];
  const cluster = new Playback(changes);
  function* shortAmong(services) {
    for (const service of services) {
      const [fleet, { replicas }] = [fleets.get(service.metadata.uid), service.spec];
      const ready = halted.has(fleet) ? readyIn(cluster, service) : replicas;
      if (ready < replicas)
        yield `${nameOf(service)} was left at ${ready} of ${replicas} by the halt of ${fleet}`;
    }
  }

  for (const { kind, object, before, after } of cluster.steps()) {
    if (kind === 'Pod') {
      const fleet = fleetOf(cluster.get('Node', object.spec.nodeName));
      const service = fleet && serviceOf(cluster, object);
      if (service) fleets.set(service.metadata.uid, fleet);
    } else if (kind === 'Deployment') {
      if (!after) yield* shortAmong([object]);
    } else if (isHalted(after)) {
      halted.add(fleetOf(object));
    } else if (after && isHalted(before)) {
      yield* shortAmong(
        cluster.all('Deployment').filter(({ metadata }) => fleets.get(metadata.uid) === fleetOf(object)),
      );
      halted.delete(fleetOf(object));
    }
  }
  yield* shortAmong(cluster.all('Deployment'));
}

/** These hold at every moment. */
const ALWAYS = {
  'drained before terminated': drainedFirst,
  'protections kept': protectionsKept,
  'finalizers last': finalizersLast,
  'nothing foreign touched': nothingForeignTouched,
  'services stay up': servicesStayUp,
  'no bad image gets through': badImagesHalt,
};

/** These hold once the faults and the work have stopped. */
const IN_THE_END = {
  'one instance for each claim': oneInstanceEach,
  'nothing leaked': nothingLeaked,
  'nothing stuck': nothingStuck,
  'a halt heals': haltsHeal,
};

const judge = (invariants, evidence) =>
  Object.entries(invariants).flatMap(([name, breaches]) =>
    [...new Set(breaches(evidence))].map((breach) => `${name}: ${breach}`),
  );

export const isSettled = (evidence) => judge(IN_THE_END, evidence).length === 0;

export const violationsIn = (evidence) => judge({ ...ALWAYS, ...IN_THE_END }, evidence);
