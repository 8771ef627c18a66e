// The parts of an EC2NodeClass that describe the machine.
import * as z from 'zod';
import { atLeastOneOf, matching, requires, text, withRules } from './rules.js';

const toggle = z.enum(['enabled', 'disabled']);

const VOLUME_SIZE =
  /^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$/;

const ebs = withRules(
  z.strictObject({
    deleteOnTermination: z.boolean().optional(),
    encrypted: z.boolean().optional(),
    iops: z.int().optional(),
    kmsKeyID: text.optional(),
    snapshotID: text.optional(),
    throughput: z.int().optional(),
    volumeInitializationRate: z.int().min(100).max(300).optional(),
    volumeSize: matching(VOLUME_SIZE, '20Gi, and be at most 59000Gi, 64000G, 58Ti or 64T').optional(),
    volumeType: z.enum(['standard', 'io1', 'io2', 'gp2', 'sc1', 'st1', 'gp3']).optional(),
  }),
  atLeastOneOf('snapshotID', 'volumeSize'),
  requires('volumeInitializationRate', 'snapshotID'),
);

export const blockDeviceMappings = withRules(
  z
    .array(
      z.strictObject({
        deviceName: text.optional(),
        ebs: ebs.optional(),
        rootVolume: z.boolean().optional(),
      }),
    )
    .max(50),
  {
    message: 'only one mapping can be the rootVolume',
    cel: 'self.filter(mapping, has(mapping.rootVolume) && mapping.rootVolume).size() <= 1',
    holds: (mappings) => mappings.filter(({ rootVolume }) => rootVolume).length <= 1,
  },
);

const metadataFields = z.strictObject({
  httpEndpoint: toggle.default('enabled'),
  httpProtocolIPv6: toggle.default('disabled'),
  httpPutResponseHopLimit: z.int().min(1).max(64).default(1),
  httpTokens: z.enum(['required', 'optional']).default('required'),
});
export const metadataOptions = metadataFields.default(metadataFields.parse({}));

export const cpuOptions = z.strictObject({ nestedVirtualization: toggle.optional() });

export const networkInterfaces = z
  .array(
    z.strictObject({
      networkCardIndex: z.int().min(0),
      deviceIndex: z.int().min(0),
      interfaceType: z.enum(['interface', 'efa-only']),
    }),
  )
  .max(150);

export const connectionTracking = z.strictObject({
  tcpEstablishedTimeout: z.int().min(60).max(432_000).optional(),
  udpStreamTimeout: z.int().min(60).max(180).optional(),
  udpTimeout: z.int().min(30).max(60).optional(),
});
