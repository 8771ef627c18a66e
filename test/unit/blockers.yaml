WaitingForTurn:
  'Waiting for its turn: --max-draining allows 1 node at a time, oldest request first. The nodes that have the
  turns may be blocked themselves.'
AwaitingRecovery:
  'Deployment ns/web has 1 Ready of the 2 that it had before last was retired. Its controller has created no
  other pod. Retiring another node could do more harm, so this one waits. mortise cancel node withdraws it,
  and mortise force node goes ahead regardless. This cannot clear by itself. Fix: mortise force node --in 10m'
CordonUndone:
  Something undid the cordon (taint); it is put back in a few seconds. If this repeats, stop the controller or
  webhook that does it.
Held:
  'The node is on hold: "forensics". Ask whoever set that: with the fix its termination goes on. This cannot
  clear by itself. Fix: mortise resume node Undo: mortise hold node'
MalformedAnnotation:
  'mortise.sh/deadline is "10m", which is not an RFC 3339 time such as 2030-01-31T18:00:00Z. The fix removes
  it, and mortise force sets a correct one. This cannot clear by itself. Fix: kubectl annotate node node
  mortise.sh/deadline-'
InstanceNotInCluster:
  "Instance i-0123456789abcdef0 has no kubernetes.io/cluster/prod tag, nor an eks:cluster-name or
  eks:eks-cluster-name tag that names prod. Check the worker's --cluster-name first. The fix declares the
  instance this cluster's, and Mortise then drains and terminates it. This cannot clear by itself. Fix: aws
  ec2 create-tags --resources i-0123456789abcdef0 --tags Key=kubernetes.io/cluster/prod,Value=owned Undo: aws
  ec2 delete-tags --resources i-0123456789abcdef0 --tags Key=kubernetes.io/cluster/prod"
InstanceNotFound:
  EC2 does not know instance i-0123456789abcdef0, yet its Node is Ready. Check that Mortise uses the node's
  AWS account. This cannot clear by itself.
InstanceShared:
  'Node old names instance i-0123456789abcdef0 too. It is not Ready, but still has ns/app. The fix removes
  that Node, and Kubernetes then deletes those pods whatever protects them. This cannot clear by itself. Fix:
  kubectl delete node old'
ObjectUnreadable:
  'Mortise cannot read pod/ns/app (spec.volumes: Invalid input). Correct that field, or upgrade Mortise. This
  cannot clear by itself.'
LocalVolume:
  'Local volume pv is bound to ns/data, and its data would die with the instance. Move the data first. The fix
  sets a deadline, which gives the data up at once. This cannot clear by itself. Fix: mortise force node --in
  10m'
DoNotDisrupt:
  'Pod ns/app of Deployment/app is protected by karpenter.sh/do-not-disrupt. Ask its owners first: with the
  fix it is evicted, and loses whatever it is in the middle of. This cannot clear by itself. Fix: kubectl -n
  ns annotate pod app karpenter.sh/do-not-disrupt- Undo: kubectl -n ns annotate pod app
  karpenter.sh/do-not-disrupt=true'
BudgetExhausted:
  Pod ns/app of Deployment/app waits for PDB ns/pdb, which needs 2 of 3 pods healthy and has none to spare.
BudgetUnsatisfiable:
  'Pod ns/app of Deployment/app is held by PDB ns/pdb, which needs 3 of 3 pods healthy and so allows no
  eviction. Add a replica if you can. With the fix, any drain may take one of its 3 pods down at a time. This
  cannot clear by itself. Fix: kubectl -n ns patch pdb pdb --type merge -p ''{"spec":{"minAvailable":2}}''
  Undo: kubectl -n ns patch pdb pdb --type merge -p ''{"spec":{"minAvailable":3}}'''
BudgetGuardsUnhealthyPod:
  'Pod ns/app of Deployment/app is not Ready, yet PDB ns/pdb protects it until it has 2 of 3 pods healthy.
  With the fix, any of its pods that is not Ready can be evicted, even one that is recovering. This cannot
  clear by itself. Fix: kubectl -n ns patch pdb pdb --type merge -p
  ''{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}'' Undo: kubectl -n ns patch pdb pdb --type merge -p
  ''{"spec":{"unhealthyPodEvictionPolicy":null}}'''
BudgetUncountable:
  'Pod ns/app of Deployment/app is held by PDB ns/pdb, which cannot count its pods; for a DaemonSet''s, a
  Job''s or bare pods it needs a whole-number minAvailable. With the fix it keeps only 1 of its pods running.
  This cannot clear by itself. Fix: kubectl -n ns patch pdb pdb --type merge -p
  ''{"spec":{"maxUnavailable":null,"minAvailable":1}}'' Undo: kubectl -n ns patch pdb pdb --type merge -p
  ''{"spec":{"maxUnavailable":null,"minAvailable":null}}'''
BudgetsOverlap:
  'Pod ns/app of Deployment/app is selected by PDBs ns/pdb and ns/lax, and Kubernetes evicts no pod that has
  more than one. The fix narrows lax, so that the pods of pdb are guarded by it alone, the strictest. No pod
  is left without a PDB. This cannot clear by itself. Fix: kubectl -n ns patch pdb lax --type merge -p
  ''{"spec":{"selector":{"matchExpressions":[{"key":"app","operator":"DoesNotExist","values":[]}]}}}'' Undo:
  kubectl -n ns patch pdb lax --type merge -p ''{"spec":{"selector":{"matchExpressions":[]}}}'''
ReplacementUnschedulable:
  'Pod ns/new of Deployment/app cannot be scheduled ("Insufficient cpu"), so PDB ns/pdb has no disruption to
  spare for app. Make room for it. Failing that, the fix sets a deadline, once it has listed who loses what.
  This cannot clear by itself. Fix: mortise force node --in 10m'
PodRecreated:
  'Pod ns/app of Deployment/app keeps being put back on this node despite the cordon, so evicting it now would
  likely bring another. In case the scheduler had not yet seen the cordon, Mortise tries again at
  2030-01-01T11:51:00Z. Take the nodeName, or the toleration that lets it return, out of its template. Failing
  that, the fix sets a deadline, once it has listed who loses what. This cannot clear by itself. Fix: mortise
  force node --in 10m'
LastReplica:
  'Pod ns/app of Deployment/app is the last Ready replica, and stays until another is Ready, or until
  2030-01-01T12:09:10Z. Pod ns/new on other is not Ready. Failing that, the fix sets a deadline, once it has
  listed who loses what. Fix: mortise force node --in 10m'
SurgePending:
  'Pod ns/app of Deployment/app stays until its replacement is Ready; new cannot be scheduled ("Insufficient
  cpu"). At 2030-01-01T12:10:00Z it is evicted like any other pod. With the fix, the pods of the Deployment
  are evicted at once with no replacement Ready, here and on any other node. Fix: kubectl -n ns annotate
  deployment app mortise.sh/surge- Undo: kubectl -n ns annotate deployment app --overwrite
  mortise.sh/surge=true'
SurgeRefused:
  'Pod ns/app of Deployment/app asks for a replacement first and cannot have one, because its strategy,
  Recreate, allows no extra pod. At 2030-01-01T12:09:10Z it is evicted like any other pod. With the fix, the
  pods of the Deployment are evicted at once with no replacement Ready, here and on any other node. Fix:
  kubectl -n ns annotate deployment app mortise.sh/surge- Undo: kubectl -n ns annotate deployment app
  --overwrite mortise.sh/surge=true'
TrafficStillNeeded:
  Pod ns/app backs Service ingress, whose externalTrafficPolicy is Local. Until the pod may go the node is
  only cordoned, without the label and the taint that take it out of load balancers.
PodFinalizer:
  Pod ns/app is kept by the finalizer "example.com/backup". The drain goes on a minute after its grace.
KubeletDown:
  The node is not Ready, so its pods may never finish; the grace of ns/app ends last, at 2030-01-01T12:00:09Z,
  and Mortise and Karpenter go on within a minute of that.
EvictionRefused: 'Pod ns/app of Deployment/app could not be removed: "webhook denied it".'
EvictionUnanswered:
  Pod ns/app of Deployment/app is being evicted, and the API server has yet to answer. An admission webhook
  that hangs takes up to 30 s.
PodsExiting: Waiting for pods to exit; the grace of ns/app ends last, at 2030-01-01T12:00:09Z.
MinimumDrainTime: Watching until 2030-01-01T12:00:10Z for pods that were scheduled before the cordon.
VolumeAttached:
  VolumeAttachment va still attaches volume pv; the termination goes on regardless at 2030-01-01T12:09:50Z.
LoadBalancerTarget:
  Instance i-0123456789abcdef0 is still in target group web (draining). The termination goes on regardless at
  2030-01-01T12:09:10Z.
GroupTerminating:
  Waiting for Auto Scaling group workers to terminate instance i-0123456789abcdef0, which is Terminating:Wait.
  A lifecycle hook has yet to be completed or to time out; Mortise completes only the one named by
  --lifecycle-hook.
InstanceShuttingDown:
  Instance i-0123456789abcdef0 is shutting down; waiting on EC2 since 2030-01-01T12:00:00Z.
TerminationProtected:
  'Instance i-0123456789abcdef0 has termination protection (disableApiTermination), so ec2:TerminateInstances
  fails with OperationNotPermitted. Ask whoever set that: with the fix the instance is terminated. This cannot
  clear by itself. Fix: aws ec2 modify-instance-attribute --instance-id i-0123456789abcdef0
  --no-disable-api-termination Undo: aws ec2 modify-instance-attribute --instance-id i-0123456789abcdef0
  --disable-api-termination'
AwsDenied:
  "AWS denied ec2:TerminateInstances on instance/i-1 (UnauthorizedOperation: No.). Allow
  ec2:TerminateInstances for Mortise's IAM role. This cannot clear by itself."
AwsRejected:
  'AWS rejected ec2:TerminateInstances on instance/i-1 (IncorrectState: No.). This cannot clear by itself.'
AwsUnavailable: 'AWS did not complete ec2:TerminateInstances on instance/i-1 (RequestLimitExceeded: No.).'
KubernetesDenied:
  Kubernetes refused a request (403 forbidden). Check Mortise's RBAC rules and the cluster's admission
  webhooks. This cannot clear by itself.
KubernetesUnavailable:
  Kubernetes failed a request (500 timeout). Check Mortise's RBAC rules and the cluster's admission webhooks.
UnexpectedError: 'A step failed and is being retried: It broke.'
NodeClaimRemains:
  'NodeClaim claim still uses the class. The fix drains its node and terminates its instance. This cannot
  clear by itself. Fix: kubectl delete nodeclaim claim'
ProfileInUse:
  'Instance profile profile goes once nothing uses it; it waits for i-1, i-2. No NodeClaim stands for them, so
  check whose they are: the fix terminates them with no drain, and what is on them is lost. This cannot clear
  by itself. Fix: aws ec2 terminate-instances --instance-ids i-1 i-2'
DeletionUnconfirmed: Waiting for AWS to confirm that instance-profile/profile is gone.
LaunchFailed: The last claim failed, so new ones are made slowly. No Node joined.
LaunchUnconfirmed:
  EC2 never answered a launch, so its instance may still appear; watching until 2030-01-01T12:00:00Z.
NodeClassNotReady: EC2NodeClass default does not exist. This cannot clear by itself.
NodeNotJoined:
  No Node with the providerID aws:///us-west-2a/i-1 has joined the cluster. On EKS, the node's IAM role needs
  an access entry or a line in aws-auth. The claim is given up at 2030-01-01T12:15:00Z.
NodeNotInitialized: Node node is not Ready. The claim is given up at 2030-01-01T12:15:00Z.
NodeRemains: Node node is being terminated; its own workflow and conditions say how that stands.
NodeLimitReached:
  'limits.nodes is 1 and replicas is 1, and a replacement is launched before its node goes. This cannot clear
  by itself. Fix: kubectl patch nodepool pool --type merge -p ''{"spec":{"limits":{"nodes":"2"}}}'''
NodeProtected: Pod ns/app on node old has karpenter.sh/do-not-disrupt. This cannot clear by itself.
RolloutHalted:
  'Replacement new failed (RegistrationFailed): No Node joined. There is no earlier AMI to go back to, so a
  scale-up launches the same. The old nodes stay until the template, the class or what the class resolves to
  changes. The fix tries the same again, with a canary. This cannot clear by itself. Fix: kubectl annotate
  nodepool pool mortise.sh/halted-'
DisruptionBudgetClosed: A disruption budget allows 0 nodes until 2030-01-01T17:00:00Z at the earliest.
DisruptionBudgetSpent: 'The disruption budget or limits.nodes is used up: NodeClaim down is not Ready.'
ScheduleUnparsable:
  A budget's schedule, "0 0 30 2 *", is no five-field cron expression that ever fires, so no node is replaced.
  This cannot clear by itself.
NowhereToGo:
  'Pod ns/app would have nowhere to go (of 2 nodes: 2 not enough cpu). This cannot clear by itself.'
PendingDuringDrain:
  'Pod ns/app could start again only once its old Node has been removed. A rollout keeps the drained Node, so
  the pod would stay Pending. Set nodeTaintsPolicy: Honor on its topology spread constraints, so that a
  cordoned node stops counting. This cannot clear by itself.'
NotStarted: Mortise has not begun on it. This cannot clear by itself.
NotMoving: Its next step is due, and Mortise has not taken it. This cannot clear by itself.
NodeFinalizer:
  'The Node is kept by the finalizer "example.com/keep", which is not Mortise''s. Its controller has to remove
  it. The fix does so by force: that controller''s clean-up is never done, the node''s pods are deleted with
  no drain, and no instance is ended. This cannot clear by itself. Fix: kubectl patch node node --type merge
  -p ''{"metadata":{"finalizers":null}}'''
StandingBy:
  Standing by, because Karpenter's Deployment kube-system/karpenter wants replicas (if it is no Karpenter,
  annotate it mortise.sh/not-karpenter=true).
AwaitingRollout:
  'It is drained, and rollout patch keeps its machine until the workloads have proved healthy. See: mortise
  rollout status patch'
RolloutRefused:
  "1 node of the target did not opt in: node. A node opts in by matching mortise.sh/managed=true, and from
  then on deleting its Node terminates its instance. Add that to the kubelet's --node-labels too, so that new
  nodes have it. This cannot clear by itself. Fix: kubectl label nodes node mortise.sh/managed=true"
RolloutPaused:
  'Someone has paused the rollout. This cannot clear by itself. Fix: mortise rollout resume patch'
GroupChanging: Waiting for EKS to finish an update of node group blue.
RolloutsOverlap:
  Rollout patch has some of the same nodes, or the same Auto Scaling group, and has to end first.
WindowTooSmall:
  Replacing its 20 nodes, and those of the stages before it, takes about 2h, and the window Sun 03:00-03:15 is
  too small to keep them under 720h. Widen it, or raise maxSurge, parallel or maxNodeAge. This cannot clear by
  itself.
WindowClosed: The window is closed until 2030-01-01T22:00:00Z.
WorkloadUnhealthy:
  Deployment ns/web has 1 Ready of the 2 that it had before old was drained. Pod ns/web-1 on new is not Ready.
OnTrial: Deployment ns/web is on trial on asg/workers until 2030-01-01T12:00:00Z.
AwaitingHook: >-
  The pre-drain hook decommission, an HTTP endpoint in Mortise's config file, is not done. Its last answer:
  HTTP 202 "3 partitions left". It is still waited for, though it timed out at 2030-01-01T11:59:30Z. With the
  fix the node goes on now, and the work of every hook of that name stays undone. This cannot clear by itself.
  Fix: kubectl annotate node node skip.hook.mortise.sh/decommission=true
RepairStopped: >-
  The repair of asg/workers has stopped. 2 of its 2 nodes are unhealthy, and --max-unhealthy allows 1. So many
  at once usually have one cause, which a new machine would not cure. This cannot clear by itself.
ImageTooYoung: mortise.sh/ami-min-age keeps the class off ami-1 (node-v2) until 2030-01-01T12:00:00Z.
