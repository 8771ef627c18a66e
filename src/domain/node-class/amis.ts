// Where AWS publishes the image behind each alias, and which images a class gets.
import type * as z from 'zod';
import { nodeClassStatus } from '../api/ec2-node-class.js';
import { ARCHITECTURES, LABELS, selectorOf } from '../kubernetes/well-known-labels.js';
import { type Labels, matches } from '../primitives/label-selectors.js';
import { byText, oneLine } from '../primitives/text.js';
import { earliest } from '../primitives/time.js';

type Variant = 'standard' | 'nvidia' | 'neuron' | { windowsBuild: string };

export interface AliasParameter {
  name: string;
  variants: Variant[];
}

type AliasLookup = { parameters: AliasParameter[] } | { unsupported: string };

const EKS_AMIS = '/aws/service/eks/optimized-ami';
export const WINDOWS_BUILDS: Record<string, string> = {
  '2019': '10.0.17763',
  '2022': '10.0.20348',
  '2025': '10.0.26100',
};

export function lookUpAlias(alias: string, kubernetesMinor: number): AliasLookup {
  const [family = '', version = ''] = alias.split('@');
  const kubernetes = `1.${kubernetesMinor}`;
  const release = (prefix: string): string =>
    version === 'latest' ? 'recommended' : `${prefix}-${kubernetes}-${version}`;
  const parameter = (folder: string, ...variants: Variant[]): AliasParameter => ({
    name: `${folder}/image_id`,
    variants,
  });

  switch (family) {
    case 'al2023': {
      const build = (arch: string, variant: 'standard' | 'nvidia' | 'neuron'): AliasParameter =>
        parameter(
          `${EKS_AMIS}/${kubernetes}/amazon-linux-2023/${arch}/${variant}/${release(`amazon-eks-node-al2023-${arch}-${variant}`)}`,
          variant,
        );
      return {
        parameters: [
          build('x86_64', 'standard'),
          build('x86_64', 'nvidia'),
          build('x86_64', 'neuron'),
          build('arm64', 'standard'),
          build('arm64', 'nvidia'),
        ],
      };
    }
    case 'al2': {
      if (kubernetesMinor >= 33)
        return {
          unsupported: `AWS publishes no AL2 image for Kubernetes ${kubernetes}; use al2023 or bottlerocket`,
        };
      const folder = (flavour: string): string =>
        `${EKS_AMIS}/${kubernetes}/amazon-linux-2${flavour}/${release(`amazon-eks${flavour}-node`)}`;
      return {
        parameters: [
          parameter(folder(''), 'standard'),
          parameter(folder('-arm64'), 'standard'),
          parameter(folder('-gpu'), 'nvidia', 'neuron'),
        ],
      };
    }
    case 'bottlerocket': {
      const folder = (flavour: string, arch: string): string =>
        `/aws/service/bottlerocket/aws-k8s-${kubernetes}${flavour}/${arch}/${version.replace(/^v/, '')}`;
      return {
        parameters: [
          parameter(folder('', 'x86_64'), 'standard', 'neuron'),
          parameter(folder('', 'arm64'), 'standard'),
          parameter(folder('-nvidia', 'x86_64'), 'nvidia'),
          parameter(folder('-nvidia', 'arm64'), 'nvidia'),
        ],
      };
    }
    default: {
      const year = family.replace('windows', '');
      if (year === '2025' && kubernetesMinor < 35)
        return { unsupported: `Windows Server 2025 needs Kubernetes 1.35, and this is ${kubernetes}` };
      const folder = `/aws/service/ami-windows-latest/Windows_Server-${year}-English-Core-EKS_Optimized-${kubernetes}`;
      return { parameters: [parameter(folder, { windowsBuild: WINDOWS_BUILDS[year] ?? '' })] };
    }
  }
}

export interface Image {
  id: string;
  name: string;
  /** As EC2 spells it. */
  architecture: string;
  createdAtMs?: number;
  deprecatedAtMs?: number;
}

/** The variant is known only for an alias, since nothing else tells which hardware an image is for. */
export interface Candidate {
  image: Image;
  variant?: Variant;
}

export const amiList = nodeClassStatus.shape.amis.unwrap();
export type Ami = z.output<typeof amiList>[number];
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
  const deprecations = chosen.flatMap(({ image }) => (isDeprecated(image) ? [] : image.deprecatedAtMs));
  const amis = chosen.map(({ image, requirements }) => ({
    id: image.id,
    name: image.name,
    deprecated: isDeprecated(image),
    requirements,
  }));
  return { amis, changesAtMs: earliest(...deprecations) };
}

/** This compares whole seconds, as Karpenter does, so that a takeover picks the same images. */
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

export function describeImage({ id, name }: { id: string; name?: string }): string {
  return name ? `${id} (${oneLine(name, 130)})` : id;
}
