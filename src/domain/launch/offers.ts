// Which machines a claim can have, and which of them to ask EC2 for next.
import type { NodeClassSpec } from '../api/ec2-node-class.js';
import { amountOf, type Quantities } from '../kubernetes/quantity.js';
import {
  type ClaimRequirement,
  describesMachine,
  LABELS,
  withRequiredLabels,
} from '../kubernetes/well-known-labels.js';
import type { MachineNeeds } from '../node-claim/launch-record.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { type Ami, amiFor } from '../node-class/amis.js';
import type { Subnet } from '../node-class/status.js';
import { type Labels, matches, type Requirement } from '../primitives/label-selectors.js';
import { byText, counted, oneLine } from '../primitives/text.js';
import {
  canRun,
  type CapacityType,
  type InstanceType,
  maxPodsOf,
  resourcesOf,
  systemLabels,
  TIERS,
} from './instance-type.js';

const MAX_TYPES = 60;
/** Mortise knows no prices. This ranks a spot machine with an on-demand one of a third of its size. */
const SPOT_DISCOUNT = 1 / 3;
/** The VPC resource controller grants these, by tables that EC2 does not publish. */
const GRANTED_LATER = ['vpc.amazonaws.com/pod-eni', 'vpc.amazonaws.com/PrivateIPv4Address'];

interface Market {
  region: string;
  types: readonly InstanceType[];
  spec: NodeClassSpec;
  amis: readonly Ami[];
  /** The subnets with the most free addresses come first. */
  subnets: readonly Subnet[];
  /** Whether EC2 has recently had no capacity for this `offerKey`. */
  isSoldOut: (key: string) => boolean;
  /** The capacity types that a limit of the account rules out. */
  barred?: readonly CapacityType[];
  /** Whether a spot instance of this type was interrupted in this zone lately. */
  wasInterrupted?: (typeName: string, zone: string) => boolean;
}

/** Machines that one launch template serves, for EC2 to pick one from. */
export interface Choice {
  capacityType: CapacityType;
  imageId: string;
  maxPods: number;
  tenancy: 'default' | 'dedicated';
  typesBySubnet: Record<string, string[]>;
}

interface Offer extends Pick<Choice, 'capacityType' | 'imageId' | 'maxPods'> {
  type: InstanceType;
  subnet: Subnet;
  labels: Labels;
}

type ClaimNeeds = Pick<NodeClaim, 'labels' | 'requirements' | 'requests' | 'needs'>;

export function offerKey(capacityType: string, typeName: string, subnetId: string): string {
  return `${capacityType} ${typeName} ${subnetId}`;
}

export function machineLabels(
  type: InstanceType,
  { region, spec }: Pick<Market, 'region' | 'spec'>,
  { zone, zoneID }: Omit<Subnet, 'id'>,
  { capacityType, tenancy }: Pick<Choice, 'capacityType' | 'tenancy'>,
): Labels {
  return {
    ...type.labels,
    ...systemLabels(spec),
    ...(zoneID && { [LABELS.zoneId]: zoneID }),
    [LABELS.region]: region,
    [LABELS.zone]: zone,
    [LABELS.capacityType]: capacityType,
    [LABELS.tenancy]: tenancy,
  };
}

/** Chooses the smallest machine that fits, with all others that can share its template, or says why none fits. */
export function chooseMachines(claim: ClaimNeeds, market: Market): Choice | { lack: string } {
  const requirements = requirementsOf(claim);
  const ofTenancy = requirements.filter(({ key }) => key === LABELS.tenancy);
  const tenancy = matches(ofTenancy, { [LABELS.tenancy]: 'default' }) ? 'default' : 'dedicated';
  const given = withRequiredLabels(claim.labels, claim.requirements);

  let offers = allOffers(market, tenancy);
  if (offers.length === 0) return { lack: "No instance type in the class's zones can run its AMIs." };
  for (const requirement of requirements) {
    offers = offers.filter(({ labels }) =>
      matches([requirement], describesMachine(requirement.key) ? labels : given),
    );
    if (offers.length === 0)
      return {
        lack: `Nothing that the class's AMIs and zones and the other requirements allow meets ${describeRequirement(requirement)}.`,
      };
  }
  const fitting = new Set(
    [...new Set(offers.map(({ type }) => type))].filter((type) => fits(type, claim.requests, market)),
  );
  offers = offers.filter(({ type }) => fitting.has(type));
  if (offers.length === 0)
    return { lack: 'No instance type that meets the requirements has room for the requests.' };
  const narrow = unmetMinimum(requirements, offers);
  if (narrow)
    return { lack: `Fewer than ${counted(narrow.minValues ?? 0, 'value')} of ${narrow.key} are on offer.` };

  const available = (claim.needs ? meetingNeeds(offers, claim.needs, market) : offers).filter(
    ({ capacityType, type, subnet }) =>
      !market.barred?.includes(capacityType) &&
      !market.isSoldOut(offerKey(capacityType, type.name, subnet.id)),
  );
  // Staying in the old node's zone keeps the pool's spread, but is not worth a worse kind of machine.
  const bestTier = TIERS.find((tier) => available.some(({ type }) => type.tier === tier));
  const preferred = preferring(available, [
    ({ capacityType, type, subnet }) =>
      type.tier === bestTier && !(capacityType === 'spot' && market.wasInterrupted?.(type.name, subnet.zone)),
    ({ subnet }) => subnet.zone === claim.needs?.zone,
  ]);
  const groups = [preferred, available].flatMap((some) => byTemplate(some.toSorted(cheapestFirst)));
  const group = groups.find((candidate) => !unmetMinimum(requirements, candidate)) ?? groups[0];
  if (!group?.[0])
    return {
      lack: `EC2 has no capacity for any of the ${counted(fitting.size, 'instance type')} that would do.`,
    };
  const { capacityType, imageId, maxPods } = group[0];
  return { capacityType, imageId, maxPods, tenancy, typesBySubnet: typesBySubnet(group) };
}

/** Narrows the offers by each test in turn, but passes over one that would leave none. */
function preferring(offers: Offer[], tests: ((offer: Offer) => boolean)[]): Offer[] {
  return tests.reduce((left, test) => (left.some(test) ? left.filter(test) : left), offers);
}

/** A need that the pool cannot meet is passed over, since the pod may fit on another node. The placement check decides that. */
function meetingNeeds(offers: Offer[], { requirements, requests }: MachineNeeds, market: Market): Offer[] {
  const types = [...new Set(offers.map(({ type }) => type))];
  const ofRequests = Object.entries(requests).map(([resource, amount]) => {
    const roomy = new Set(types.filter((type) => fits(type, { [resource]: amount }, market)));
    return ({ type }: Offer) => roomy.has(type);
  });
  return preferring(offers, [
    ...requirements.map(
      (one) =>
        ({ labels }: Offer) =>
          matches([one], labels),
    ),
    ...ofRequests,
  ]);
}

/** A claim's label that describes the machine counts as a requirement. */
function requirementsOf({ labels, requirements }: ClaimNeeds): ClaimRequirement[] {
  const implied = Object.entries(labels).filter(([key]) => describesMachine(key));
  return [
    ...requirements,
    ...implied.map(([key, value]): ClaimRequirement => ({ key, operator: 'In', values: [value] })),
  ];
}

export function describeRequirement({ key, operator, values }: Requirement): string {
  return oneLine(`${key} ${operator} ${values.join(', ')}`, 200);
}

function allOffers(market: Market, tenancy: Choice['tenancy']): Offer[] {
  return market.types.flatMap((type) => {
    const imageId = amiFor(market.amis, { ...type.labels, ...systemLabels(market.spec) })?.id;
    if (!imageId || !canRun(type, market.spec)) return [];
    const maxPods = maxPodsOf(type, market.spec);
    const capacityTypes = (['spot', 'on-demand'] as const).filter((name) =>
      type.capacityTypes.includes(name),
    );
    return market.subnets
      .filter(({ zone }) => type.zones.includes(zone))
      .flatMap((subnet) =>
        capacityTypes.map((capacityType) => {
          const labels = machineLabels(type, market, subnet, { capacityType, tenancy });
          return { type, subnet, capacityType, imageId, maxPods, labels };
        }),
      );
  });
}

function fits(type: InstanceType, requests: Quantities, { spec }: Market): boolean {
  const { allocatable } = resourcesOf(type, spec);
  return (
    ['cpu', 'memory', 'pods'].every((name) => allocatable[name]) &&
    Object.entries(requests).every(
      ([name, quantity]) => GRANTED_LATER.includes(name) || amountOf(quantity) <= (allocatable[name] ?? 0),
    )
  );
}

function unmetMinimum(
  requirements: readonly ClaimRequirement[],
  offers: readonly Offer[],
): ClaimRequirement | undefined {
  return requirements.find(
    ({ key, minValues }) =>
      minValues && describesMachine(key) && new Set(offers.map(({ labels }) => labels[key])).size < minValues,
  );
}

function cheapestFirst(a: Offer, b: Offer): number {
  // In EC2's prices, a vCPU costs about as much as 8 GiB.
  const cost = ({ type, capacityType }: Offer): number =>
    (type.vcpus + type.memoryMib / 8192) * (capacityType === 'spot' ? SPOT_DISCOUNT : 1);
  return (
    TIERS.indexOf(a.type.tier) - TIERS.indexOf(b.type.tier) ||
    cost(a) - cost(b) ||
    byText(a.type.name, b.type.name)
  );
}

function byTemplate(offers: readonly Offer[]): Offer[][] {
  const groups = new Map<string, Offer[]>();
  for (const offer of offers) {
    const key = [offer.capacityType, offer.imageId, offer.maxPods, offer.type.tier].join();
    const group = groups.get(key) ?? [];
    groups.set(key, group);
    group.push(offer);
  }
  return [...groups.values()];
}

/** A fleet takes one subnet for each type and zone. */
function typesBySubnet(offers: readonly Offer[]): Choice['typesBySubnet'] {
  const names = [...new Set(offers.map(({ type }) => type.name))].slice(0, MAX_TYPES);
  const taken = new Set<string>();
  const result: Choice['typesBySubnet'] = {};
  for (const { type, subnet } of offers) {
    const place = `${type.name} ${subnet.zone}`;
    if (names.includes(type.name) && !taken.has(place)) (result[subnet.id] ??= []).push(type.name);
    taken.add(place);
  }
  return result;
}
