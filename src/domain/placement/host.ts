// One node of a simulated cluster, and the scheduler's rules that look at that node alone.
// https://kubernetes.io/docs/reference/scheduling/config/#scheduling-plugins
import { type Node, type Pod, type Taint, tolerates, type Volume } from '../kubernetes/objects.js';
import { type Amounts, matchesAnyTerm, type Scheduling } from '../kubernetes/scheduling.js';
import { CORDON_TAINT, TOPOLOGY_LABEL } from '../names/names.js';
import { type Labels, matches } from '../primitives/label-selectors.js';

const NOT_READY_TAINT = { key: 'node.kubernetes.io/not-ready', effect: 'NoSchedule' };

/** A pod with all that decides where it may go. */
export interface Tenant {
  pod: Pod;
  scheduling: Scheduling;
  volumes: readonly Volume[];
}

export interface HostSpec {
  name: string;
  labels: Labels;
  taints: readonly Taint[];
  allocatable: Amounts;
  volumeLimits: Readonly<Record<string, number>>;
}

/** Why a node will not do. If it is `crowded`, removing other pods could change that. */
export interface Refusal {
  reason: string;
  isCrowded?: boolean;
}

/** The taints that keep pods off, with those that the node lifecycle controller adds if it has not yet. */
export function barriersOf({ taints, unschedulable, ready }: Node): Taint[] {
  return [
    ...taints.filter(({ effect }) => effect !== 'PreferNoSchedule'),
    ...(unschedulable ? [CORDON_TAINT] : []),
    ...(ready ? [] : [NOT_READY_TAINT]),
  ];
}

export class Host {
  readonly name: string;
  readonly labels: Labels;
  taints: readonly Taint[];
  readonly tenants = new Set<Tenant>();
  private readonly requested = new Map<string, number>();

  constructor(readonly spec: HostSpec) {
    ({ name: this.name, labels: this.labels, taints: this.taints } = spec);
  }

  add(tenant: Tenant): void {
    this.tenants.add(tenant);
    this.count(tenant, 1);
  }

  remove(tenant: Tenant): void {
    this.tenants.delete(tenant);
    this.count(tenant, -1);
  }

  untoleratedTaint({ tolerations }: Pod): Taint | undefined {
    return this.taints.find((taint) => !tolerations.some((toleration) => tolerates(toleration, taint)));
  }

  isSelectedBy({ nodeSelector, nodeTerms }: Scheduling): boolean {
    return matches(nodeSelector, this.labels) && (!nodeTerms || matchesAnyTerm(nodeTerms, this));
  }

  refusalOf(tenant: Tenant): Refusal | undefined {
    const taint = this.untoleratedTaint(tenant.pod);
    if (taint)
      return { reason: taint.key === CORDON_TAINT.key ? 'cordoned' : `untolerated taint ${taint.key}` };
    if (!this.isSelectedBy(tenant.scheduling)) return { reason: 'outside its node selector or affinity' };
    const distant = tenant.volumes.find((volume) => !this.reaches(volume));
    if (distant) return { reason: `out of reach of volume ${distant.name}` };

    const reason = this.shortage(tenant) ?? this.portConflict(tenant) ?? this.fullDriver(tenant);
    return reason ? { reason, isCrowded: true } : undefined;
  }

  private count({ scheduling }: Tenant, sign: number): void {
    for (const [resource, amount] of Object.entries(scheduling.requests))
      this.requested.set(resource, (this.requested.get(resource) ?? 0) + sign * amount);
  }

  private reaches({ nodeTerms, topologyLabels }: Volume): boolean {
    if (nodeTerms && !matchesAnyTerm(nodeTerms, this)) return false;
    // The scheduler lets a node that has no zone or region at all have any volume.
    if (
      Object.keys(topologyLabels).length === 0 ||
      !Object.keys(this.labels).some((key) => TOPOLOGY_LABEL.test(key))
    )
      return true;
    return Object.entries(topologyLabels).every(([key, zones]) =>
      zones
        .split('__')
        .includes(this.labels[key] ?? this.labels[key.replace('failure-domain.beta', 'topology')] ?? ''),
    );
  }

  private shortage({ scheduling }: Tenant): string | undefined {
    const { allocatable } = this.spec;
    if ((this.tenants.size + 1) * 1000 > (allocatable.pods ?? 0)) return 'too many pods';
    const short = Object.entries(scheduling.requests).find(
      ([resource, amount]) =>
        amount > 0 && amount > (allocatable[resource] ?? 0) - (this.requested.get(resource) ?? 0),
    );
    return short && `not enough ${short[0]}`;
  }

  private portConflict({ scheduling: { hostPorts } }: Tenant): string | undefined {
    if (hostPorts.length === 0) return undefined;
    const taken = [...this.tenants].flatMap(({ scheduling }) => scheduling.hostPorts);
    const clash = hostPorts.find(({ ip, protocol, port }) =>
      taken.some(
        (other) =>
          other.port === port &&
          other.protocol === protocol &&
          (ip === other.ip || [ip, other.ip].includes('0.0.0.0')),
      ),
    );
    return clash && `host port ${clash.port} in use`;
  }

  private fullDriver({ volumes }: Tenant): string | undefined {
    if (volumes.length === 0) return undefined;
    const attached = new Set([...this.tenants].flatMap((other) => other.volumes));
    const all = [...new Set([...attached, ...volumes])];
    const over = volumes.find(
      (volume) =>
        volume.driver &&
        !attached.has(volume) &&
        all.filter(({ driver }) => driver === volume.driver).length >
          (this.spec.volumeLimits[volume.driver] ?? Infinity),
    );
    return over && `at its limit of ${over.driver ?? ''} volumes`;
  }
}
