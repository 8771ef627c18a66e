// The lab's addresses, and the bridge that joins its guests.
import { execFileSync } from 'node:child_process';
import { networkInterfaces } from 'node:os';

export const HOST = '10.77.0.1';
export const DNS_SERVICE = '10.100.0.10';
export const REGISTRY_PORT = 5000;

/** A guest's number is the last byte of its address, and the third of its pods'. None is used twice. */
export const GUEST_NUMBERS = Array.from({ length: 90 }, (_, index) => 10 + index);

export function addressOf(guest: number): string {
  return `10.77.0.${guest}`;
}

function ip(commands: string[]): void {
  execFileSync('ip', ['-batch', '-'], { input: commands.join('\n') });
}

export function createBridge(): void {
  if (Object.keys(networkInterfaces()).some((name) => name !== 'lo'))
    throw new Error('The lab runs only in a network namespace of its own. Use "npm run lab".');
  ip([
    'link set lo up',
    'link add lab type bridge',
    `address add ${HOST}/24 dev lab`,
    'link set lab up',
    ...GUEST_NUMBERS.map((guest) => `route add 10.244.${guest}.0/24 via ${addressOf(guest)}`),
  ]);
}

/** Returns the name of the guest's interface. */
export function plugIn(guest: number): string {
  const name = `guest${guest}`;
  ip([`tuntap add ${name} mode tap`, `link set ${name} master lab up`]);
  return name;
}
