import { EC2Client, type EC2ClientConfig } from '@aws-sdk/client-ec2';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine, quoted } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { metrics } from '../metrics.js';
import { awsFailure } from './call.js';

// It warns about later SDK releases, which our pinned one is not, and would break up our logs and errors.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

const AWS_CLIENT_CONFIG = {
  // Mortise retries by itself, so that it can check the facts first and show the failure as a blocker.
  maxAttempts: 1,
  requestHandler: {
    connectionTimeout: 3 * SECOND_MS,
    requestTimeout: 15 * SECOND_MS,
    throwOnRequestTimeout: true,
  },
} satisfies EC2ClientConfig;

export interface Ec2 {
  client: EC2Client;
  region: string;
}

/** For another service's client. */
export function configOf({
  client,
  region,
}: Ec2): typeof AWS_CLIENT_CONFIG & Pick<typeof client.config, 'credentials'> & { region: string } {
  return { ...AWS_CLIENT_CONFIG, region, credentials: client.config.credentials };
}

/** Resolves the region and the credentials now, so that their absence is an error at start and not mid-drain. */
export async function connectEc2(): Promise<Ec2> {
  const endpoint = process.env.AWS_ENDPOINT_URL;
  if (endpoint && !(/^https?:/.test(endpoint) && URL.canParse(endpoint))) {
    throw new UserError(
      `AWS_ENDPOINT_URL is ${quoted(endpoint)}; write a URL that starts with https:// or http://.`,
    );
  }
  const client = counted('ec2', new EC2Client(AWS_CLIENT_CONFIG));
  const region = await client.config.region().catch((error: unknown) => {
    throw new UserError(`No usable AWS region (${oneLine(messageOf(error))}); set AWS_REGION.`);
  });
  await client.config.credentials().catch((error: unknown) => {
    throw new UserError(
      `No AWS credentials (${oneLine(messageOf(error))}); set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pod an IAM role.`,
    );
  });
  return { client, region };
}

/** Counts each request of a client, every page included. */
export function counted<C extends { middlewareStack: unknown }>(service: string, client: C): C {
  // Each SDK client has a stack of its own types, and this middleware touches none of them.
  (client.middlewareStack as EC2Client['middlewareStack']).add(
    (next, { commandName = '' }) =>
      async (args) => {
        const action = `${service}:${commandName.replace(/Command$/, '')}`;
        try {
          const reply = await next(args);
          metrics.awsCalls.inc({ action, result: 'ok' });
          return reply;
        } catch (error) {
          const { kind } = awsFailure(action, error);
          metrics.awsCalls.inc({ action, result: kind });
          if (kind === 'throttled') metrics.awsThrottles.inc({ action });
          throw error;
        }
      },
    { step: 'initialize' },
  );
  return client;
}
