import type { NodeClassStatus } from '../api/ec2-node-class.js';
import { type Labels, matches } from '../kubernetes/selector.js';
import { ARCHITECTURES, LABELS, selectorOf } from '../launch/labels.js';
import { byText } from '../primitives/text.js';
import { earliest } from '../primitives/time.js';
import type { Variant } from './aliases.js';

export interface Image {
  id: string;
  name: string;
  /** As EC2 spells it. */
  architecture: string;
  createdAtMs?: number;
  deprecatedAtMs?: number;
}

/** Only an alias tells which hardware an image is for. */
export interface Candidate {
  image: Image;
  variant?: Variant;
}

export type Ami = NonNullable<NodeClassStatus['amis']>[number];
type Requirements = NonNullable<Ami['requirements']>;

/** The first of a class's images that can run on a machine with these labels. */
export function amiFor(amis: readonly Ami[], labels: Labels): Ami | undefined {
  return amis.find(({ requirements = [] }) => matches(selectorOf(requirements), labels));
}

/** One image for each set of requirements, newest first, and the moment at which that could next change unaided. */
export function chooseAmis(
  candidates: readonly Candidate[],
  nowMs: number,
): { amis: Ami[]; changesAtMs?: number } {
  const isDeprecated = ({ deprecatedAtMs = Infinity }: Image): boolean => deprecatedAtMs <= nowMs;
  const ranked = candidates.toSorted(
    ({ image: a }, { image: b }) =>
      Number(isDeprecated(a)) - Number(isDeprecated(b)) ||
      newestFirst(a, b) ||
      byText(b.name, a.name) ||
      byText(a.id, b.id),
  );

  const winners = new Map<string, { image: Image; requirements: Requirements }>();
  for (const { image, variant } of ranked) {
    const requirements = requirementsOf(image, variant);
    const key = JSON.stringify(requirements);
    if (requirements && !winners.has(key)) winners.set(key, { image, requirements });
  }

  const chosen = [...winners]
    .sort(
      ([keyA, { image: a }], [keyB, { image: b }]) =>
        newestFirst(a, b) || byText(a.id, b.id) || byText(keyA, keyB),
    )
    .map(([, winner]) => winner);
  return {
    amis: chosen.map(({ image, requirements }) => ({
      id: image.id,
      name: image.name,
      deprecated: isDeprecated(image),
      requirements,
    })),
    changesAtMs: earliest(
      ...chosen.map(({ image }) => (isDeprecated(image) ? undefined : image.deprecatedAtMs)),
    ),
  };
}

/** In whole seconds, as Karpenter compares them, so that a takeover picks the same images. */
function newestFirst(a: Image, b: Image): number {
  const second = ({ createdAtMs = 0 }: Image): number => Math.floor(createdAtMs / 1000);
  return second(b) - second(a);
}

function requirementsOf(image: Image, variant: Variant | undefined): Requirements | undefined {
  const architecture = ARCHITECTURES[image.architecture];
  if (!architecture) return undefined;
  return [{ key: LABELS.arch, operator: 'In', values: [architecture] }, ...hardwareOf(variant)].sort(
    (a, b) => a.key.length - b.key.length || byText(a.key, b.key),
  );
}

function hardwareOf(variant: Variant | undefined): Requirements {
  switch (variant) {
    case undefined:
      return [];
    case 'standard':
      return [LABELS.gpuCount, LABELS.acceleratorCount].map((key) => ({ key, operator: 'DoesNotExist' }));
    case 'nvidia':
      return [{ key: LABELS.gpuCount, operator: 'Exists' }];
    case 'neuron':
      return [{ key: LABELS.acceleratorCount, operator: 'Exists' }];
    default:
      return [
        { key: LABELS.os, operator: 'In', values: ['windows'] },
        { key: LABELS.windowsBuild, operator: 'In', values: [variant.windowsBuild] },
      ];
  }
}
