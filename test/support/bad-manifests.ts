import { classManifest } from './class-scene.js';

const aClass = (spec) => classManifest('bad', spec);
const custom = (...amiSelectorTerms) => aClass({ amiFamily: 'Custom', amiSelectorTerms });
const disk = (ebs, rootVolume = false) => ({ deviceName: '/dev/xvda', ebs, rootVolume });

const TEMPLATE = {
  nodeClassRef: { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: 'default' },
  requirements: [],
};
export const aPool = (spec = {}, template = {}) => ({
  apiVersion: 'karpenter.sh/v1',
  kind: 'NodePool',
  metadata: { name: 'pool' },
  spec: { template: { spec: { ...TEMPLATE, ...template } }, ...spec },
});
const requiring = (requirement) => aPool({}, { requirements: [{ key: 'team', ...requirement }] });

/** One for each rule, with the field at which `mortise check` reports it. */
export const BAD_MANIFESTS = [
  ['spec', aClass({ role: 'a', instanceProfile: 'b' })],
  ['spec', aClass({ role: undefined })],
  ['spec', aClass({ amiSelectorTerms: [{ id: 'ami-123' }] })],
  ['spec', aClass({ amiFamily: 'AL2' })],
  ['spec.role', aClass({ role: '' })],
  ['spec.rolle', aClass({ rolle: 'a' })],
  ['spec.subnetSelectorTerms', aClass({ subnetSelectorTerms: [] })],
  ['spec.subnetSelectorTerms', aClass({ subnetSelectorTerms: [{ id: 'subnet-1', tags: { a: 'b' } }] })],
  ['spec.subnetSelectorTerms[0].tags', aClass({ subnetSelectorTerms: [{ tags: { '': 'b' } }] })],
  ['spec.securityGroupSelectorTerms[0]', aClass({ securityGroupSelectorTerms: [{}, { name: 'a' }] })],
  ['spec.amiSelectorTerms', custom({ alias: 'al2023@latest' }, { id: 'ami-1' })],
  ['spec.amiSelectorTerms[0]', custom({ owner: 'self' })],
  ['spec.amiSelectorTerms[0]', custom({ id: 'ami-1', name: 'a' })],
  ['spec.amiSelectorTerms[0]', custom({ alias: 'al2023@latest', name: 'a' })],
  ['spec.amiSelectorTerms[0].alias', custom({ alias: 'windows2022@v1' })],
  ['spec.tags', aClass({ tags: { 'kubernetes.io/cluster/other': 'owned' } })],
  ['spec.tags', aClass({ tags: { 'karpenter.sh/nodepool': 'a' } })],
  [
    'spec.blockDeviceMappings',
    aClass({ blockDeviceMappings: [1, 2].map(() => disk({ volumeSize: '1Gi' }, true)) }),
  ],
  ['spec.blockDeviceMappings[0].ebs', aClass({ blockDeviceMappings: [disk({})] })],
  [
    'spec.blockDeviceMappings[0].ebs',
    aClass({ blockDeviceMappings: [disk({ volumeSize: '1Gi', volumeInitializationRate: 100 })] }),
  ],
  [
    'spec.blockDeviceMappings[0].ebs.volumeSize',
    aClass({ blockDeviceMappings: [disk({ volumeSize: '59001Gi' })] }),
  ],
  [
    'spec.metadataOptions.httpPutResponseHopLimit',
    aClass({ metadataOptions: { httpPutResponseHopLimit: 65 } }),
  ],
  ['spec.kubelet', aClass({ kubelet: { imageGCHighThresholdPercent: 50, imageGCLowThresholdPercent: 50 } })],
  ['spec.kubelet', aClass({ kubelet: { evictionSoft: { 'memory.available': '5%' } } })],
  ['spec.kubelet', aClass({ kubelet: { evictionSoftGracePeriod: { 'memory.available': '1m' } } })],
  ['spec.kubelet.kubeReserved', aClass({ kubelet: { kubeReserved: { gpu: '1' } } })],
  ['spec.kubelet.kubeReserved.cpu', aClass({ kubelet: { kubeReserved: { cpu: '-1' } } })],
  ['spec', aPool({ replicas: 1, weight: 1 })],
  ['spec', aPool({ replicas: 1, limits: { cpu: 1 } })],
  ['spec.limits.cpu', aPool({ limits: { cpu: 'lots' } })],
  [
    'spec.disruption.budgets[0]',
    aPool({ disruption: { consolidateAfter: '0s', budgets: [{ nodes: '1', schedule: '@daily' }] } }),
  ],
  ['spec.template.spec.expireAfter', aPool({}, { expireAfter: '30d' })],
  ['spec.template.spec.requirements[0]', requiring({ operator: 'In', values: [] })],
  ['spec.template.spec.requirements[0]', requiring({ operator: 'In', values: ['a'], minValues: 2 })],
  ['spec.template.spec.requirements[0]', requiring({ operator: 'Gt', values: ['1', '2'] })],
  [
    'spec.template.spec.requirements[0].key',
    requiring({ key: 'kubernetes.io/hostname', operator: 'Exists' }),
  ],
  ['spec.template.spec.requirements[0].key', requiring({ key: 'karpenter.sh/other', operator: 'Exists' })],
];
