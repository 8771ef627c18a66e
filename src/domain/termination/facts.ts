import type { Policy } from '../annotations/policy.js';
import type {
  AwsFailure,
  Instance,
  InstanceRef,
  JoiningInstance,
  Membership,
  Targets,
} from '../aws/instance.js';
import type { Blocker, Finding } from '../blockers/blocker.js';
import type {
  Attachment,
  Deployment,
  Identity,
  Node,
  Pdb,
  Pod,
  Service,
  Volume,
} from '../kubernetes/objects.js';
import type { Unreadable } from '../kubernetes/unreadable.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import type { Owner } from '../ownership/owner.js';

/** What one termination is about. None of it can change. */
export interface Target {
  cluster: string;
  node: Identity;
  instance: InstanceRef;
}

export interface Queue {
  holders: readonly Node[];
  /** Oldest request first. */
  waiting: readonly Node[];
}

/** The other Nodes, as far as they decide whose turn it is. */
export interface Fleet {
  managed: number;
  draining: Queue;
  retiring: Queue;
}

/** How the API server answered our last request to remove a pod. */
export type PodAnswer =
  | { outcome: 'accepted' }
  | { outcome: 'unanswered'; askedAtMs: number }
  /** The refusal is assumed to stand until `pdbState`, the state of the pod's PDBs, changes. */
  | { outcome: 'refused'; pdbState: string; byPdb: boolean; message: string; askedAtMs?: number };

/** A Deployment, with what decides whether it can run one more pod. */
export interface Surging {
  deployment: Deployment;
  /** The Deployment's pods on every node. */
  pods: readonly Pod[];
  /** The volume claims of its pods here that a second node could not mount. */
  exclusiveClaims: readonly string[];
}

/** A pod's workload, on every node. */
export interface Replicas {
  /** Only a Deployment's object is watched. Other workloads are sized by their pods. */
  wanted?: number;
  pods: readonly Pod[];
  /** When one of its pods last began to terminate or went, if that was a moment ago. */
  lostOneAtMs?: number;
  nodeNamed: (name: string) => Node | undefined;
  /** This process has sent the pod's eviction, which the watch may not show yet. */
  isBeingEvicted: (pod: Pod) => boolean;
}

/** Another Node with the same instance id. */
export interface Sibling {
  node: Node;
  pods: readonly Pod[];
}

export interface ClusterFacts {
  node: Node;
  /** Absent unless exactly one has the Node's providerID. */
  claim?: NodeClaim;
  pods: readonly Pod[];
  /** Pods of the same namespaces that the scheduler can place nowhere. */
  unschedulable: readonly Pod[];
  owner: Owner;
  pdbs: readonly Pdb[];
  /** The Services of the same namespaces that can matter to a drain. */
  services: readonly Service[];
  /** Some Service has a node port, without which no controller puts an instance in a target group. */
  hasNodePorts?: boolean;
  /** The Deployments of its pods that have opted in to surging, or have a surged pod. */
  surging: readonly Surging[];
  siblings: readonly Sibling[];
  /** The objects that may concern this node and could not be parsed. */
  unreadable: readonly Unreadable[];
  attachments: readonly (Attachment & { claim?: Volume['claim'] })[];
  localVolumes: readonly Volume[];
  /** This is computed on demand, because it takes a pass over every Node and only pacing needs it. */
  fleet: () => Fleet;
  /** These are on demand as well, because few decisions need them. */
  deploymentOf: (pod: Pod) => Surging | undefined;
  replicasOf: (pod: Pod) => Replicas;
  podsUnder: (pdb: Pdb) => readonly Pod[];
  /** Without it, no eviction waits for kube-proxy. */
  endpoints?: { isBehindService: (pod: Pod) => boolean; changes?: EndpointChanges };
}

/** The latest run of changes to any Service's endpoints, as this process saw them. A kubelet's own times can be seconds off. */
export interface EndpointChanges {
  firstAtMs: number;
  lastAtMs: number;
}

export interface Facts extends ClusterFacts {
  target: Target;
  policy: Policy;
  instance: Instance;
  /** These are the results of requests, so a reader that makes none leaves them out. */
  podAnswers?: ReadonlyMap<string, PodAnswer>;
  terminateFailure?: AwsFailure;
  /** The group that is terminating the instance. */
  awaitedGroup?: Membership;
  targets?: Targets;
  joining?: readonly JoiningInstance[];
  /** The hook that has just been asked, and so is not asked again at once. */
  askedHook?: string;
  /** What earlier retirements have yet to recover from. */
  unrecovered?: Finding[];
  /** Another tool drains the node, or would, so no deadline or surge of Mortise's applies. */
  isDrainedByOthers?: boolean;
  /** A forecast is of a drain-only rollout, which has not marked the node yet. */
  isDrainOnly?: boolean;
  earlierBlockers?: readonly Blocker[];
}
