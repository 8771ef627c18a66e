// A copy of the cluster on which pods can be moved, by the scheduler's hard rules.
import { isFinished, type Node, type Pod, qualifiedName, type Volume } from '../kubernetes/objects.js';
import { amountsOf, type NodeTerm, type Scheduling } from '../kubernetes/scheduling.js';
import { CORDON_TAINT, HOSTNAME_LABEL } from '../names/names.js';
import type { Labels, Selector } from '../primitives/label-selectors.js';
import type { Sliced } from '../primitives/sliced.js';
import { counted, listed, sample } from '../primitives/text.js';
import { barriersOf, Host, type HostSpec, type Refusal, type Tenant } from './host.js';
import { Neighbours } from './neighbours.js';

export interface PlacementFacts {
  nodes: readonly Node[];
  /** With their `scheduling`. */
  pods: readonly Pod[];
  volumeOf: (claim: { namespace: string; name: string }) => Volume | undefined;
  /** By node and driver. This and `namespaces` are absent if they could not be read. */
  volumeLimits?: ReadonlyMap<string, Readonly<Record<string, number>>>;
  namespaces?: ReadonlyMap<string, Labels>;
  /** The name of whatever adds nodes for pods that cannot be scheduled, if anything does. */
  autoscaler?: string;
}

export type Placement =
  { outcome: 'fits'; nodeName: string } | { outcome: 'nowhere' | 'unknown'; reason: string };

export class SimulatedCluster {
  private readonly hosts = new Map<string, Host>();
  private readonly neighbours: Neighbours;
  private readonly unbound = new Set<Tenant>();
  /** The hosts that may be given pods, and where the next search among them begins. */
  private open: Host[] = [];
  private cursor = 0;
  /** While no node is added, a pod with no rule about its neighbours fails wherever one like it has. */
  private readonly failures = new Map<Scheduling, Map<string, Placement>>();
  private lowestPriority = Infinity;

  private constructor(private readonly facts: PlacementFacts) {
    this.neighbours = new Neighbours(facts.namespaces);
    for (const node of facts.nodes) {
      const { name, labels, allocatable } = node;
      this.addHost({
        name,
        labels,
        taints: barriersOf(node),
        allocatable: amountsOf(allocatable),
        volumeLimits: facts.volumeLimits?.get(name) ?? {},
      });
    }
  }

  static *of(facts: PlacementFacts): Sliced<SimulatedCluster> {
    const cluster = new SimulatedCluster(facts);
    // A pod that is terminating will have gone by the time that its room is needed.
    for (const pod of facts.pods) {
      const host = cluster.host(pod.nodeName ?? '');
      if (host && !isFinished(pod) && !pod.deletion) cluster.bind(cluster.tenantOf(pod), host);
      yield;
    }
    return cluster;
  }

  host(name: string): Host | undefined {
    return this.hosts.get(name);
  }

  tenantOf(pod: Pod): Tenant {
    const { scheduling, namespace, claimNames } = pod;
    if (!scheduling) throw new Error(`Pod ${qualifiedName(pod)} was read without its scheduling rules.`);
    const volumes = claimNames.flatMap((name) => this.facts.volumeOf({ namespace, name }) ?? []);
    const tenant = { pod, scheduling, volumes };
    if (volumes.length < claimNames.length) this.unbound.add(tenant);
    return tenant;
  }

  addHost(spec: HostSpec): Host {
    const host = new Host(spec);
    this.hosts.set(host.name, host);
    this.open.push(host);
    this.neighbours.countHost(host, 1);
    this.failures.clear();
    return host;
  }

  /** These hosts get no more pods, not even those that tolerate a cordon. */
  cordon(hosts: readonly Host[]): void {
    for (const host of hosts) {
      this.neighbours.countHost(host, -1);
      host.taints = [...host.taints, CORDON_TAINT];
      this.neighbours.countHost(host, 1);
    }
    const closed = new Set(hosts);
    this.open = this.open.filter((host) => !closed.has(host));
  }

  /** The host has to be cordoned first. */
  removeHost(host: Host): void {
    for (const tenant of host.tenants) this.unbind(tenant, host);
    this.neighbours.countHost(host, -1);
    this.hosts.delete(host.name);
  }

  bind(tenant: Tenant, host: Host): void {
    host.add(tenant);
    this.neighbours.countTenant(tenant, host, 1);
    this.lowestPriority = Math.min(this.lowestPriority, tenant.scheduling.priority);
  }

  unbind(tenant: Tenant, host: Host): void {
    host.remove(tenant);
    this.neighbours.countTenant(tenant, host, -1);
  }

  isBound(tenant: Tenant): boolean {
    return this.neighbours.isBound(tenant);
  }

  attractsItself(tenant: Tenant): boolean {
    return this.neighbours.attractsItself(tenant);
  }

  /** Why each host would refuse the pod just now, if it would. */
  refusalsOf(tenant: Tenant): {
    refusalBy: (host: Host) => Refusal | undefined;
    dependsOnNeighbours: boolean;
  } {
    const filters = this.neighbours.filtersFor(tenant);
    return {
      refusalBy: (host) =>
        filters.reduce((refusal, filter) => refusal ?? filter(host), host.refusalOf(tenant)),
      dependsOnNeighbours: filters.length > 0,
    };
  }

  /** Binds the pod to `preferred`, or else to the next node in turn that takes it, which spreads pods as scoring would. */
  place(tenant: Tenant, preferred?: Host): Placement {
    const { pod, scheduling, volumes } = tenant;
    if (scheduling.isPinned)
      return { outcome: 'nowhere', reason: 'its template names this node in nodeName' };
    const unconfirmed = this.whyUnconfirmed(tenant);
    if (unconfirmed) {
      // Wherever it really goes, it takes room from the pods that follow.
      const host = preferred ?? this.search(this.refusalsOf(tenant).refusalBy);
      if (host) this.bind(tenant, host);
      return { outcome: 'unknown', reason: unconfirmed };
    }

    const { refusalBy, dependsOnNeighbours } = this.refusalsOf(tenant);
    const isAlike = !dependsOnNeighbours && volumes.length === 0;
    const tolerations = JSON.stringify(pod.tolerations);
    const known = isAlike ? this.failures.get(scheduling)?.get(tolerations) : undefined;
    if (known) return known;

    const host = preferred && !refusalBy(preferred) ? preferred : this.search(refusalBy);
    if (host) {
      this.bind(tenant, host);
      return { outcome: 'fits', nodeName: host.name };
    }
    const failure = this.failureOf(tenant, refusalBy);
    if (isAlike)
      this.failures.set(
        scheduling,
        (this.failures.get(scheduling) ?? new Map<string, Placement>()).set(tolerations, failure),
      );
    return failure;
  }

  private search(refusalBy: (host: Host) => Refusal | undefined): Host | undefined {
    for (let tried = 0; tried < this.open.length; tried++) {
      const host = this.open[this.cursor++ % this.open.length];
      if (host && !refusalBy(host)) return host;
    }
    return undefined;
  }

  private whyUnconfirmed(tenant: Tenant): string | undefined {
    const { pod, scheduling, volumes } = tenant;
    // No rule that we do not know could let a pod reach a disk that has gone with its node.
    if (
      volumes.some(
        ({ localTo, claim }) => localTo?.length && !pod.ephemeralClaimNames.includes(claim?.name ?? ''),
      )
    )
      return undefined;
    if (scheduling.unmodelled) return scheduling.unmodelled;
    if (this.unbound.has(tenant)) return 'a claim of its has no PersistentVolume that Mortise can see';
    if (!this.facts.volumeLimits && volumes.some(({ driver }) => driver))
      return "the nodes' limits of attached volumes could not be read";
    return this.neighbours.lacksNamespaces(tenant)
      ? 'an affinity selects namespaces, whose labels could not be read'
      : undefined;
  }

  private fitsByPreempting(tenant: Tenant, host: Host): boolean {
    const victims = [...host.tenants].filter(
      ({ scheduling }) => scheduling.priority < tenant.scheduling.priority,
    );
    for (const victim of victims) this.unbind(victim, host);
    const fits = victims.length > 0 && !this.refusalsOf(tenant).refusalBy(host);
    for (const victim of victims) this.bind(victim, host);
    return fits;
  }

  private failureOf(tenant: Tenant, refusalBy: (host: Host) => Refusal | undefined): Placement {
    const { priority, mayPreempt } = tenant.scheduling;
    const counts = new Map<string, number>();
    let couldPreempt = false;
    for (const host of this.open) {
      const { reason = '', isCrowded } = refusalBy(host) ?? {};
      counts.set(reason, (counts.get(reason) ?? 0) + 1);
      if (mayPreempt && isCrowded && priority > this.lowestPriority)
        couldPreempt ||= this.fitsByPreempting(tenant, host);
    }

    const tally = [...counts].sort(([, a], [, b]) => b - a).map(([reason, count]) => `${count} ${reason}`);
    const reason =
      tally.length > 0
        ? `of ${counted(this.open.length, 'node')}: ${listed(sample(tally, 4))}`
        : 'no node is left';
    if (couldPreempt)
      return {
        outcome: 'unknown',
        reason: `it fits nowhere (${reason}), but it may preempt a pod of lower priority`,
      };
    const { autoscaler } = this.facts;
    // Only Karpenter chooses the zone of a node. A group that an autoscaler has grown may launch in any of its zones.
    const choosesZone = autoscaler === 'Karpenter' || autoscaler === 'EKS Auto Mode';
    return autoscaler && !isTiedToOneNode(tenant) && (choosesZone || !isTiedToZone(tenant))
      ? { outcome: 'unknown', reason: `it fits nowhere (${reason}), but ${autoscaler} may add a node for it` }
      : { outcome: 'nowhere', reason };
  }
}

/** No new node can have the name that the pod, or a volume of it, asks for. */
function isTiedToOneNode({ scheduling: { nodeSelector, nodeTerms }, volumes }: Tenant): boolean {
  const namesNodes = (selector: Selector): boolean =>
    selector.some(
      ({ key, operator }) => operator === 'In' && (key === HOSTNAME_LABEL || key === 'metadata.name'),
    );
  const allName = nodeTerms?.every(({ labels, fields }) => namesNodes([...labels, ...fields])) ?? false;
  return namesNodes(nodeSelector) || allName || volumes.some(({ localTo }) => localTo?.length);
}

function isTiedToZone({ scheduling: { nodeSelector, nodeTerms }, volumes }: Tenant): boolean {
  const isZone = (key: string): boolean => key.endsWith('/zone');
  const namesZone = (selector: Selector): boolean =>
    selector.some(({ key, operator }) => operator === 'In' && isZone(key));
  const allName = (terms?: readonly NodeTerm[]): boolean =>
    terms?.every(({ labels }) => namesZone(labels)) ?? false;
  return (
    namesZone(nodeSelector) ||
    allName(nodeTerms) ||
    volumes.some((volume) => allName(volume.nodeTerms) || Object.keys(volume.topologyLabels).some(isZone))
  );
}
