// Where AWS publishes the image behind each alias.

export type Variant = 'standard' | 'nvidia' | 'neuron' | { windowsBuild: string };

export interface AliasParameter {
  name: string;
  variants: Variant[];
}

export type AliasLookup = { parameters: AliasParameter[] } | { unsupported: string };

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
