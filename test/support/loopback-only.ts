import { networkInterfaces } from 'node:os';

/** A peer's defaults can listen on every interface or reach for AWS, so it runs only where there is no other network. */
export function assertLoopbackOnly(peer) {
  if (Object.values(networkInterfaces()).some((addresses) => addresses.some(({ internal }) => !internal)))
    throw new Error(`${peer} must reach nothing but loopback, so run this under scripts/loopback-only.`);
}
