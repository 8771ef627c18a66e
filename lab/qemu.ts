import { join } from 'node:path';
import { Program } from '../src/clients/programs/program.js';

interface Machine {
  /** The folder that `buildDisk` has filled. */
  disk: string;
  /** The guest's boot script gets these as variables. */
  variables: Record<string, string | number>;
  logFile: string;
  memoryMiB?: number;
  /** Only the build writes to the disk. Any other guest's changes end with it. */
  isWritable?: boolean;
  /** Without it, the guest has no network. */
  tap?: { name: string; mac: string };
}

/** Emulation is slow, so the kernel is spared whatever only guards a real machine. */
const KERNEL_FLAGS =
  'root=/dev/nvme0n1 rw rootwait init=/lab/boot console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable no_timer_check cryptomgr.notests init_on_alloc=0 apparmor=0 audit=0 ipv6.disable=1';

/** It never asks for KVM, whose device may open inside another virtual machine and then hang. */
export function powerOn({ disk, variables, logFile, memoryMiB = 1536, isWritable, tap }: Machine): Program {
  const given = Object.entries(variables).map(([name, value]) => `${name}=${value}`);
  const args = [
    ...['-accel', 'tcg,tb-size=512', '-cpu', 'Nehalem', '-m', String(memoryMiB)],
    ...['-nodefaults', '-no-reboot', '-display', 'none', '-serial', 'stdio', '-device', 'virtio-rng-pci'],
    ...['-kernel', join(disk, 'kernel'), '-append', [KERNEL_FLAGS, ...given].join(' ')],
    ...[
      '-drive',
      `id=root,if=none,format=raw,snapshot=${isWritable ? 'off' : 'on'},file=${join(disk, 'root.img')}`,
    ],
    ...['-device', 'nvme,drive=root,serial=root'],
    ...(tap ? ['-netdev', `tap,id=net,ifname=${tap.name},script=no,downscript=no`] : []),
    ...(tap ? ['-device', `virtio-net-pci,netdev=net,romfile=,mac=${tap.mac}`] : []),
  ];
  return new Program({ command: 'qemu-system-x86_64', args, env: { PATH: process.env.PATH }, logFile });
}
