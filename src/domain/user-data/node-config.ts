// The shape that nodeadm needs of a NodeConfig. It ignores a field that it does not know, and so does this.
// https://github.com/awslabs/amazon-eks-ami/blob/main/nodeadm/api/v1alpha1/nodeconfig_types.go
import * as z from 'zod';

const text = z.string('must be a string').nullish();
const list = z.array(z.string('must be a string'), 'must be a list of strings').nullish();
const map = (shape: z.ZodRawShape = {}): z.ZodType => z.object(shape, 'must be a map').nullish();

const nodeConfig = z.object(
  {
    apiVersion: z.literal('node.eks.aws/v1alpha1', 'must be node.eks.aws/v1alpha1'),
    kind: z.literal('NodeConfig', 'must be NodeConfig. A cloud-config has to begin with #cloud-config'),
    spec: map({
      cluster: map({ name: text, apiServerEndpoint: text, certificateAuthority: text, cidr: text, id: text }),
      containerd: map({ config: text, baseRuntimeSpec: map() }),
      instance: map({
        localStorage: map({ strategy: text, mountPath: text, disabledMounts: list }),
        network: map({ nameservers: list, domains: list }),
      }),
      kubelet: map({ config: map(), flags: list, maxPodsExpression: text }),
      featureGates: map(),
    }),
  },
  'must be a map',
);

/** The message names fields and never their values, which may be secrets. */
export function nodeConfigFault(value: unknown): string | undefined {
  const faults = nodeConfig
    .safeParse(value)
    .error?.issues.map(({ path, message }) => `${path.join('.') || 'it'} ${message}`);
  return faults?.slice(0, 3).join('; ');
}
