// The scheduler's rules that depend on where other pods are: affinity, anti-affinity and topology spread.
// https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/interpodaffinity/filtering.go
// https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/podtopologyspread/filtering.go
import type { Pod } from '../kubernetes/objects.js';
import type { AffinityTerm, PodScope, Spread } from '../kubernetes/scheduling.js';
import { type Labels, matches } from '../primitives/label-selectors.js';
import type { Host, Refusal, Tenant } from './host.js';
import { KeyIndex, keysOfPod, keysOfScope } from './scope-index.js';

type Filter = (host: Host) => Refusal | undefined;

/** A count for each key. A key whose count returns to zero is dropped. */
class Tally<Key> extends Map<Key, number> {
  add(key: Key, amount: number): void {
    const total = (this.get(key) ?? 0) + amount;
    if (total === 0) this.delete(key);
    else this.set(key, total);
  }
}

interface Census {
  includes: (pod: Pod) => boolean;
  onHosts: Tally<Host>;
}

interface Domains {
  isEligible: (host: Host) => boolean;
  topologyKey: string;
  hostsIn: Tally<string>;
}

/** Keeps running counts, so that placing a pod costs what its own rules cover and not the size of the cluster. */
export class Neighbours {
  private readonly hosts = new Set<Host>();
  private readonly hostOf = new Map<Tenant, Host>();
  /** The index is built on first need, since many clusters have none of these rules. */
  private tenants: KeyIndex<Tenant> | undefined;
  private readonly censuses = new Map<object, Census>();
  private readonly censusIndex = new KeyIndex<Census>();
  /** For each anti-affinity term, where the pods that have it are. */
  private readonly repellers = new Map<AffinityTerm, Tally<Host>>();
  private readonly repellerIndex = new KeyIndex<AffinityTerm>();
  private readonly domains = new Map<string, Domains>();

  /** `namespaces` is absent if their labels could not be read. */
  constructor(private readonly namespaces: ReadonlyMap<string, Labels> | undefined) {}

  /** Call this around any change to the host's taints too. */
  countHost(host: Host, sign: 1 | -1): void {
    if (sign > 0) this.hosts.add(host);
    else this.hosts.delete(host);
    for (const domains of this.domains.values()) countIn(domains, host, sign);
  }

  countTenant(tenant: Tenant, host: Host, sign: 1 | -1): void {
    const { pod, scheduling } = tenant;
    if (sign > 0) this.hostOf.set(tenant, host);
    else this.hostOf.delete(tenant);
    if (this.tenants) {
      const keys = keysOfPod(pod);
      if (sign > 0) this.tenants.add(keys, tenant);
      for (const census of this.censusIndex.candidates(keys))
        if (census.includes(pod)) census.onHosts.add(host, sign);
    }
    for (const term of scheduling.antiAffinity) {
      if (!this.repellers.has(term)) {
        this.repellers.set(term, new Tally());
        this.repellerIndex.add(keysOfScope(term), term);
      }
      this.repellers.get(term)?.add(host, sign);
    }
  }

  isBound(tenant: Tenant): boolean {
    return this.hostOf.has(tenant);
  }

  /** Whether a rule that bears on the pod selects namespaces by labels that are not known. */
  lacksNamespaces({ pod, scheduling }: Tenant): boolean {
    if (this.namespaces) return false;
    const others = this.repellersOf(pod).filter(({ selector = [] }) => matches(selector, pod.labels));
    return [...scheduling.affinity, ...scheduling.antiAffinity, ...others].some(
      ({ namespaceSelector }) => namespaceSelector?.length,
    );
  }

  /** The rules as they stand now, for a pod that is on no node. It is empty if none bears on the pod. */
  filtersFor(tenant: Tenant): Filter[] {
    const { pod, scheduling } = tenant;
    const avoiding = (term: AffinityTerm, onHosts: Tally<Host> | undefined, reason: string): Filter => {
      const taken = inDomains(term, onHosts ?? []);
      return ({ labels }) =>
        term.topologyKey in labels && taken.has(labels[term.topologyKey] ?? '')
          ? { reason, isCrowded: true }
          : undefined;
    };
    return [
      ...(scheduling.affinity.length > 0 ? [this.affinityFilter(tenant)] : []),
      ...scheduling.antiAffinity.map((term) =>
        avoiding(term, this.census(term, [term]), 'against its pod anti-affinity'),
      ),
      ...this.repellersOf(pod)
        .filter((term) => this.covers(term, pod))
        .map((term) => avoiding(term, this.repellers.get(term), "against another pod's anti-affinity")),
      ...scheduling.spread.map((spread) => this.spreadFilter(tenant, spread)),
    ];
  }

  /** Whether the pod has to be beside others of its own kind. */
  attractsItself({ pod, scheduling: { affinity } }: Tenant): boolean {
    return affinity.length > 0 && affinity.every((term) => this.covers(term, pod));
  }

  private repellersOf(pod: Pod): AffinityTerm[] {
    return this.repellerIndex.isEmpty ? [] : this.repellerIndex.candidates(keysOfPod(pod));
  }

  private covers({ selector, namespaces, namespaceSelector }: PodScope, pod: Pod): boolean {
    const isInScope =
      namespaces.includes(pod.namespace) ||
      (namespaceSelector !== undefined &&
        matches(namespaceSelector, this.namespaces?.get(pod.namespace) ?? {}));
    return isInScope && selector !== undefined && matches(selector, pod.labels);
  }

  /** Where the pods are that all these scopes cover. It is remembered under `key`, and kept up from then on. */
  private census(key: object, scopes: readonly PodScope[]): Tally<Host> {
    const known = this.censuses.get(key);
    if (known) return known.onHosts;

    if (!this.tenants) {
      this.tenants = new KeyIndex();
      for (const tenant of this.hostOf.keys()) this.tenants.add(keysOfPod(tenant.pod), tenant);
    }
    const census: Census = {
      includes: (pod) => scopes.every((scope) => this.covers(scope, pod)),
      onHosts: new Tally(),
    };
    const keys = scopes.slice(0, 1).flatMap(keysOfScope);
    for (const tenant of this.tenants.candidates(keys)) {
      const host = this.hostOf.get(tenant);
      if (host && census.includes(tenant.pod)) census.onHosts.add(host, 1);
    }
    this.censuses.set(key, census);
    this.censusIndex.add(keys, census);
    return census.onHosts;
  }

  /** Another pod counts only if it matches every term. The first pod of a group that attracts itself may go anywhere. */
  private affinityFilter(tenant: Tenant): Filter {
    const { affinity } = tenant.scheduling;
    const onHosts = this.census(affinity, affinity);
    const terms = affinity.map((term) => ({ key: term.topologyKey, wanted: inDomains(term, onHosts) }));
    const isFirst = terms.every(({ wanted }) => wanted.size === 0) && this.attractsItself(tenant);
    return ({ labels }) =>
      terms.every(({ key, wanted }) => key in labels && (isFirst || wanted.has(labels[key] ?? '')))
        ? undefined
        : { reason: 'outside its pod affinity' };
  }

  private spreadFilter(tenant: Tenant, spread: Spread): Filter {
    const { topologyKey, maxSkew, minDomains, selector } = spread;
    const { isEligible, hostsIn } = this.domainsOf(tenant, spread);
    // The scheduler counts no pod for an empty selector.
    const onHosts = selector?.length ? [...this.census(spread, [spread])] : [];
    const counts = inDomains(
      spread,
      onHosts.filter(([host]) => isEligible(host)),
    );
    const isAnyEmpty = counts.size < hostsIn.size || hostsIn.size < minDomains;
    const fewest = isAnyEmpty ? 0 : Math.min(...counts.values());
    const own = Number(this.covers(spread, tenant.pod));

    return ({ labels }) => {
      const domain = labels[topologyKey];
      if (domain === undefined) return { reason: `without the label ${topologyKey}` };
      return (counts.get(domain) ?? 0) + own - fewest > maxSkew
        ? { reason: `against its spread over ${topologyKey}`, isCrowded: true }
        : undefined;
    };
  }

  /** The domains that count towards the skew. Unless the constraint honors taints, a cordoned node is still one. */
  private domainsOf(
    { pod, scheduling }: Tenant,
    { topologyKey, honorsNodeAffinity, honorsTaints }: Spread,
  ): Domains {
    const keys = scheduling.spread.map((other) => other.topologyKey);
    const identity = JSON.stringify([
      topologyKey,
      keys,
      honorsNodeAffinity && [scheduling.nodeSelector, scheduling.nodeTerms],
      honorsTaints && pod.tolerations,
    ]);
    const known = this.domains.get(identity);
    if (known) return known;

    const isEligible = (host: Host): boolean =>
      keys.every((key) => key in host.labels) &&
      (!honorsNodeAffinity || host.isSelectedBy(scheduling)) &&
      !(honorsTaints && host.untoleratedTaint(pod));
    const domains = { isEligible, topologyKey, hostsIn: new Tally<string>() };
    for (const host of this.hosts) countIn(domains, host, 1);
    this.domains.set(identity, domains);
    return domains;
  }
}

function countIn({ isEligible, topologyKey, hostsIn }: Domains, host: Host, sign: number): void {
  if (isEligible(host)) hostsIn.add(host.labels[topologyKey] ?? '', sign);
}

function inDomains({ topologyKey }: AffinityTerm, onHosts: Iterable<[Host, number]>): Tally<string> {
  const counts = new Tally<string>();
  for (const [{ labels }, count] of onHosts) {
    const domain = labels[topologyKey];
    if (domain !== undefined) counts.add(domain, count);
  }
  return counts;
}
