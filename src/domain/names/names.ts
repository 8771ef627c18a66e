// Names that appear on users' objects. Released ones never change.

export const FINALIZER = 'mortise.sh/termination';
export const DEFAULT_NODE_SELECTOR = 'mortise.sh/managed=true';
export const TERMINATING_CONDITION = 'MortiseTerminating';
// https://www.kubernetes.dev/resources/keps/5683/
export const DRAIN_CONDITIONS = { inProgress: 'DrainInProgress', drained: 'Drained' } as const;

/** Annotations that users write on a Node. */
export const OVERRIDES = {
  deadline: 'mortise.sh/deadline',
  hold: 'mortise.sh/hold',
  retire: 'mortise.sh/retire',
  released: 'mortise.sh/released',
} as const;
/** The override commands record themselves in the first annotation, and a worker acknowledges in the second. */
export const OVERRIDE_LOG = 'mortise.sh/steering';
export const OVERRIDE_RECEIPT = 'mortise.sh/steering-seen';
/** `uninstall` writes this annotation to find out whether a worker is running, since any worker erases it. */
export const PING = 'mortise.sh/ping';

/** Annotations that Mortise writes on a Node, so that a new run can carry on from them. */
export const PROGRESS = {
  retireRequestedAtMs: 'mortise.sh/retire-requested-at',
  requeuedAtMs: 'mortise.sh/requeued-at',
  recoveryCheckedAtMs: 'mortise.sh/recovery-checked-at',
  cordonedAtMs: 'mortise.sh/cordoned-at',
  excludedAtMs: 'mortise.sh/excluded-at',
  drainedAtMs: 'mortise.sh/drained-at',
  deregisteredAtMs: 'mortise.sh/deregistered-at',
  committedAtMs: 'mortise.sh/deleting-at',
  groupAskedAtMs: 'mortise.sh/group-asked-at',
  hookAnsweredAtMs: 'mortise.sh/hook-answered-at',
  shutdownAtMs: 'mortise.sh/shutdown-at',
  volumesLeftAtMs: 'mortise.sh/volumes-left-at',
  missingSinceMs: 'mortise.sh/instance-missing-since',
} as const;
export const ADDED_PARTS = 'mortise.sh/added';
export const EPHEMERAL_VOLUMES = 'mortise.sh/ephemeral-volumes';
export const LATE_REMOVALS = 'mortise.sh/late-removals';
// The node selector under which Mortise began to manage a Node. "Claimed" means managed, and is not about NodeClaims.
export const MANAGED_BY = 'mortise.sh/claimed-by';
export const BLOCKED = 'mortise.sh/blocked';
export const NOTICES = 'mortise.sh/notices';

/** Followed by a hook's name. The first two declare one, on a Node or a pod. The last, on a Node, gives one up. */
export const HOOK_PREFIXES = {
  'pre-drain': 'pre-drain.hook.mortise.sh/',
  'pre-terminate': 'pre-terminate.hook.mortise.sh/',
  skip: 'skip.hook.mortise.sh/',
} as const;
/** What Mortise writes on a Node about its hooks: the point reached, how each fared, and those yet to be told of a cancellation. */
export const HOOKS = {
  point: 'mortise.sh/hook-point',
  runs: 'mortise.sh/hooks',
  cancelled: 'mortise.sh/cancelled-hooks',
} as const;

/** The annotation by which a Deployment opts in to surging, and the one on a pod that awaits its replacement. */
export const SURGE = 'mortise.sh/surge';
export const SURGED = 'mortise.sh/surged';
/** The annotation or label by which a pod says that it belongs to its node. */
export const ENDS_WITH_NODE = 'mortise.sh/ends-with-node';
/** The label of a pod that tries a new node's network. Its value is that node's instance. */
export const PROBE_LABEL = 'mortise.sh/probe';
/** The annotation by which a workload or a namespace accepts kinds of pre-flight finding. */
export const ACCEPT = 'mortise.sh/accept';
export const HOSTNAME_LABEL = 'kubernetes.io/hostname';
/** The zone and region labels, in their current and their beta spelling. */
export const TOPOLOGY_LABEL = /^(topology|failure-domain\.beta)\.kubernetes\.io\/(zone|region)$/;
/** What `kubectl cordon` comes to. */
export const CORDON_TAINT = { key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' } as const;
export const TEMPLATE_HASH_LABEL = 'pod-template-hash';
export const ARGO_HASH_LABEL = 'rollouts-pod-template-hash';

export const DISRUPTED_TAINT = { key: 'karpenter.sh/disrupted', effect: 'NoSchedule' } as const;
export const LOAD_BALANCER_EXCLUSION = {
  key: 'node.kubernetes.io/exclude-from-external-load-balancers',
  value: 'karpenter',
} as const;
export const DO_NOT_DISRUPT = 'karpenter.sh/do-not-disrupt';
export const SAFE_TO_EVICT = 'cluster-autoscaler.kubernetes.io/safe-to-evict';
/** The annotation on a Deployment that only looks like Karpenter's, so that own mode does not stand by for it. */
export const NOT_KARPENTER = 'mortise.sh/not-karpenter';
export const KARPENTER_FINALIZER = 'karpenter.sh/termination';
export const NODE_POOL_LABEL = 'karpenter.sh/nodepool';
export const NODE_CLASS_LABEL = 'karpenter.k8s.aws/ec2nodeclass';
export const NODE_CLASS_FINALIZER = 'karpenter.k8s.aws/termination';
export const CLAIM_PROFILE_ANNOTATION = 'karpenter.k8s.aws/instance-profile-name';

/** The annotation on an EC2NodeClass that records its instance profiles. */
export const PROFILE_LEDGER = 'mortise.sh/instance-profiles';

export const UNREGISTERED_TAINT = { key: 'karpenter.sh/unregistered', effect: 'NoExecute' } as const;
export const REGISTERED_LABEL = 'karpenter.sh/registered';
export const INITIALIZED_LABEL = 'karpenter.sh/initialized';
export const CAPACITY_TYPE_LABEL = 'karpenter.sh/capacity-type';
export const DO_NOT_SYNC_TAINTS = 'karpenter.sh/do-not-sync-taints';
export const CLAIM_DEADLINE = 'karpenter.sh/nodeclaim-termination-timestamp';
export const CLAIM_TAGGED = 'karpenter.k8s.aws/tagged';
export const CLASS_HASH = 'karpenter.k8s.aws/ec2nodeclass-hash';
export const POOL_HASH = 'karpenter.sh/nodepool-hash';

/** The annotation on a NodeClaim that records its launch. */
export const LAUNCH_RECORD = 'mortise.sh/launch';
/** The annotation on a NodeClaim that says why Mortise deleted it. */
export const DELETION_CAUSE = 'mortise.sh/deleted-because';
/** The annotation on a NodePool that records how its last claims fared. */
export const LAUNCH_OUTCOMES = 'mortise.sh/launch-outcomes';

/** The annotation on a NodePool that fixes the names of the claims that it is creating. */
export const PENDING_CLAIMS = 'mortise.sh/pending-claims';
/** The annotation on a NodePool that fixes the UIDs of the claims that it is deleting. */
export const PENDING_REMOVALS = 'mortise.sh/pending-removals';
/** The annotation on a NodeClaim and its Node that names their image while it is deprecated. */
export const DEPRECATED_AMI = 'mortise.sh/deprecated-ami';

/** The annotations of a pool's rollout: the first five on a NodeClaim, and the others on the NodePool. */
export const ROLLOUT = {
  replaces: 'mortise.sh/replaces',
  revision: 'mortise.sh/revision',
  /** Why the claim that it replaces had drifted. */
  replacedFor: 'mortise.sh/replaced-for',
  /** What the pods of the node that it replaces ask of a machine. */
  needs: 'mortise.sh/needs',
  /** The AMIs that it launches from in place of its class's. */
  images: 'mortise.sh/images',
  record: 'mortise.sh/replacements',
  proven: 'mortise.sh/proven-revision',
  provenImages: 'mortise.sh/proven-images',
  halted: 'mortise.sh/halted',
} as const;

/** Annotations that users write: the first on a NodePool, and the second on an EC2NodeClass. */
export const SOAK = 'mortise.sh/soak';
export const AMI_MIN_AGE = 'mortise.sh/ami-min-age';
/** The annotation on an EC2NodeClass that records the images that are not old enough yet. */
export const WAITING_AMIS = 'mortise.sh/waiting-amis';
/** The annotation on a Node that has EC2's failing status check and scheduled events. */
export const INSTANCE_STATUS = 'mortise.sh/instance-status';

/** The finalizer of a NodeRollout, and the annotation and the taint by which it marks its Nodes and NodeClaims. */
export const ROLLOUT_MARK = 'mortise.sh/rollout';
/** The annotation on a NodeRollout that `rollout undo` has created. Its value is the rollout that it undoes. */
export const UNDOES = 'mortise.sh/undoes';
/** The annotation on a NodeRollout that records who has done what to it. */
export const ROLLOUT_ACTIONS = 'mortise.sh/actions';
/** The two labels of a policy's NodeRollout, and the annotation that has the version which it was created for. */
export const POLICY = {
  name: 'mortise.sh/policy',
  stage: 'mortise.sh/stage',
  version: 'mortise.sh/for-version',
} as const;
/** The label of a selftest's pods, and the annotation that lists the only nodes on which they start. */
export const SELFTEST = { label: 'mortise.sh/selftest', onlyOn: 'mortise.sh/selftest-only-on' } as const;
/** The annotation on a NodePool of Karpenter's to which a rollout has added a budget of zero for drift. */
export const DRIFT_PAUSED_BY = 'mortise.sh/drift-paused-by';
/** The annotation on a Node that a drain-only rollout has left cordoned. */
export const DRAINED_BY = 'mortise.sh/drained-by';
export const SCALE_DOWN_DISABLED = 'cluster-autoscaler.kubernetes.io/scale-down-disabled';

/** Tags on AWS resources. Only the last two prove that this Mortise launched something. */
export const TAGS = {
  cluster: 'eks:eks-cluster-name',
  nodeGroupCluster: 'eks:cluster-name',
  group: 'aws:autoscaling:groupName',
  nodeGroup: 'eks:nodegroup-name',
  released: OVERRIDES.released,
  claim: 'karpenter.sh/nodeclaim',
  clusterUid: 'mortise.sh/cluster-uid',
  claimUid: 'mortise.sh/nodeclaim-uid',
} as const;
