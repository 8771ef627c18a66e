import * as z from 'zod';
import { policySchema } from '../termination/policy.js';

/** What a worker publishes of its settings, so that the command line needs only a kubeconfig. It holds no secret. */
export const installationSchema = z.object({
  clusterName: z.string(),
  karpenterApi: z.enum(['observe', 'own']),
  nodeSelector: z.string(),
  policy: policySchema,
  interruptionQueue: z.string().optional(),
  temporal: z.object({
    namespace: z.string(),
    uiUrl: z.url({ protocol: /^https?$/ }).optional(),
    /** Only the embedded server's, which is on loopback and takes no credentials. */
    embeddedAddress: z
      .string()
      .regex(/^127\.0\.0\.1:\d+$/)
      .optional(),
  }),
});

export type Installation = z.output<typeof installationSchema>;
