import { readFileSync } from 'node:fs';
import { setPriority } from 'node:os';
import { join } from 'node:path';
import type { Boot } from '../sandbox/aws/shared/fleets.js';
import type { Sandbox } from '../sandbox/sandbox.js';
import type { Program } from '../src/clients/programs/program.js';
import { providerIdOf } from '../src/domain/aws/instance.js';
import { GUEST_NUMBERS, plugIn } from './network.js';
import { powerOn } from './qemu.js';

/** What can be wrong with a node's image. `guest/join` acts on each. */
export type Fault = 'no-kube-proxy' | 'no-routes' | 'no-cni' | 'broken-cni' | 'few-files' | 'no-pull';

/** Runs a guest for each instance that one of the sandbox's groups launches. */
export class Guests {
  /** By image id. */
  readonly faults = new Map<string, Fault>();
  private readonly running = new Map<string, Program>();
  private readonly numbers = [...GUEST_NUMBERS];

  constructor(
    private readonly sandbox: Sandbox,
    private readonly disk: string,
    private readonly memoryMiB?: number,
  ) {
    sandbox.aws.autoScaling.machines.on('boot', (boot) => this.boot(boot));
    sandbox.aws.instances.on('down', (ids) => ids.forEach((id) => void this.running.get(id)?.kill()));
  }

  async stop(): Promise<void> {
    await Promise.all([...this.running.values()].map((guest) => guest.kill()));
  }

  private boot({ instanceId: id, zone, imageId, labels = {} }: Boot): void {
    const { sandbox, disk, memoryMiB } = this;
    const guest = this.numbers.shift();
    if (guest === undefined)
      throw new Error(`The lab has addresses for only ${GUEST_NUMBERS.length} guests.`);
    const kubeconfig = readFileSync(sandbox.controlPlane.kubeconfig(), 'utf8');
    const { users } = JSON.parse(kubeconfig) as { users: [{ user: { token: string } }] };
    const variables = {
      task: 'join',
      guest,
      instance: id,
      provider: providerIdOf({ id, zone }),
      labels: Object.entries(labels)
        .map((label) => label.join('='))
        .join(),
      fault: this.faults.get(imageId) ?? 'none',
      server: sandbox.api.server,
      token: users[0].user.token,
    };
    const tap = { name: plugIn(guest), mac: `52:54:00:00:00:${guest}` };
    const machine = powerOn({ disk, variables, tap, memoryMiB, logFile: join(sandbox.folder, `${id}.log`) });
    // Requests enter at the first guest, whose kube-proxy must not fall behind because another guest boots.
    if (this.running.size > 0 && machine.pid) setPriority(machine.pid, 8);
    this.running.set(id, machine);
  }
}
