import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import getPort, { portNumbers } from 'get-port';
import { messageOf, UserError } from '../domain/primitives/errors.js';

export const LOOPBACK = '127.0.0.1';

/** Below the ports that the kernel hands out, so that a server which restarts finds its own still free. */
const QUIET_PORTS = { from: 10_000, to: 29_999 };
const CANDIDATES = 20;

/** `preferred` if it is free, and otherwise any port that is. */
export function freePort(preferred?: number): Promise<number> {
  const first = randomInt(QUIET_PORTS.from, QUIET_PORTS.to - CANDIDATES);
  const quiet = portNumbers(first, first + CANDIDATES);
  return getPort({ host: LOOPBACK, port: preferred ? [preferred, ...quiet] : quiet });
}

/** Proves that `flag`'s port can be used. Port 0 becomes a free one. */
export async function checkPort(host: string, port: number, flag: string): Promise<number> {
  const server = createServer();
  try {
    await once(server.listen(port, host), 'listening');
    return (server.address() as AddressInfo).port;
  } catch (error) {
    const isAddress = (error as NodeJS.ErrnoException).code === 'EADDRNOTAVAIL';
    throw new UserError(
      `Cannot listen on ${host}:${port} (${messageOf(error)}); choose another ${isAddress ? '--bind-address' : flag}.`,
    );
  } finally {
    await new Promise((resolve) => server.close(resolve));
  }
}
