import type { EC2Client } from '@aws-sdk/client-ec2';
import { metrics } from '../metrics.js';
import { awsFailure } from './failures.js';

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
