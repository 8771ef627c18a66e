// What a pod asks of the scheduler. Only the hard rules are here, since preferences never keep a pod from running.
import { type Labels, matches, type Selector } from '../primitives/label-selectors.js';
import { amountOf, type Quantities } from './quantity.js';

/** By resource, in thousandths, so that sums of CPU stay whole numbers. */
export type Amounts = Readonly<Record<string, number>>;

/** Both parts have to match. A term with neither matches no node. */
export interface NodeTerm {
  labels: Selector;
  fields: Selector;
}

/** A set of pods: those in the namespaces that are listed or selected, whose labels match. */
export interface PodScope {
  /** Without a selector it selects no pod. */
  selector?: Selector;
  namespaces: readonly string[];
  namespaceSelector?: Selector;
}

export interface AffinityTerm extends PodScope {
  topologyKey: string;
}

/** A topology spread constraint with `DoNotSchedule`. */
export interface Spread extends AffinityTerm {
  maxSkew: number;
  minDomains: number;
  honorsNodeAffinity: boolean;
  honorsTaints: boolean;
}

export interface HostPort {
  ip: string;
  protocol: string;
  port: number;
}

/** Pods of one template share one of these. */
export interface Scheduling {
  requests: Amounts;
  nodeSelector: Selector;
  /** Any one may match. Absent if the pod has no required node affinity. */
  nodeTerms?: readonly NodeTerm[];
  hostPorts: readonly HostPort[];
  affinity: readonly AffinityTerm[];
  antiAffinity: readonly AffinityTerm[];
  spread: readonly Spread[];
  priority: number;
  mayPreempt: boolean;
  /** The pod's template names its node, so the scheduler has no say. */
  isPinned: boolean;
  /** A rule of the pod's that Mortise does not model. */
  unmodelled?: string;
}

export function matchesAnyTerm(
  terms: readonly NodeTerm[],
  { name, labels }: { name: string; labels: Labels },
): boolean {
  return terms.some(
    (term) =>
      term.labels.length + term.fields.length > 0 &&
      matches(term.labels, labels) &&
      matches(term.fields, { 'metadata.name': name }),
  );
}

export function amountsOf(quantities: Quantities): Amounts {
  // The small subtraction keeps 0.1 * 3 from being rounded up.
  return Object.fromEntries(
    Object.entries(quantities).map(([resource, quantity]) => [
      resource,
      Math.ceil(amountOf(quantity) * 1000 - 1e-6) || 0,
    ]),
  );
}
