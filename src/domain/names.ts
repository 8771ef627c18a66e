// Names that appear on users' objects. Released ones never change.

export const FINALIZER = 'mortise.sh/termination';
export const DEFAULT_NODE_SELECTOR = 'mortise.sh/managed=true';
export const TERMINATING_CONDITION = 'MortiseTerminating';

/** Annotations that users write on a Node. */
export const STEERING = {
  deadline: 'mortise.sh/deadline',
  hold: 'mortise.sh/hold',
  released: 'mortise.sh/released',
} as const;

/** Annotations that Mortise writes on a Node, so that a new run can carry on from them. */
export const PROGRESS = {
  cordonedAtMs: 'mortise.sh/cordoned-at',
  drainedAtMs: 'mortise.sh/drained-at',
  shutdownAtMs: 'mortise.sh/shutdown-at',
  missingSinceMs: 'mortise.sh/instance-missing-since',
} as const;
export const ADDED_MARKS = 'mortise.sh/added';
export const LATE_REMOVALS = 'mortise.sh/late-removals';
export const CLAIMED_BY = 'mortise.sh/claimed-by';
export const BLOCKED = 'mortise.sh/blocked';

export const DISRUPTED_TAINT = { key: 'karpenter.sh/disrupted', effect: 'NoSchedule' } as const;
export const LOAD_BALANCER_EXCLUSION = {
  key: 'node.kubernetes.io/exclude-from-external-load-balancers',
  value: 'karpenter',
} as const;
export const DO_NOT_DISRUPT = 'karpenter.sh/do-not-disrupt';
export const KARPENTER_FINALIZER = 'karpenter.sh/termination';
export const NODE_POOL_LABEL = 'karpenter.sh/nodepool';
export const NODE_CLASS_LABEL = 'karpenter.k8s.aws/ec2nodeclass';
export const NODE_CLASS_FINALIZER = 'karpenter.k8s.aws/termination';
export const CLAIM_PROFILE_ANNOTATION = 'karpenter.k8s.aws/instance-profile-name';

/** The annotation on an EC2NodeClass that records its instance profiles. */
export const PROFILE_LEDGER = 'mortise.sh/instance-profiles';
