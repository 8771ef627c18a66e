import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { MORTISE_BIN } from '../../src/workers/paths.js';
import { SHORT_LIVED } from './hooks.js';

/** Starts the built command with only these variables. `result` resolves when it has ended. */
export function startCli(args, variables) {
  const child = spawn(process.execPath, [...SHORT_LIVED, MORTISE_BIN, ...args], {
    env: isolated(variables),
    timeout: 300_000,
  });
  const output = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr']) child[stream].on('data', (chunk) => (output[stream] += chunk));
  return { child, output, result: once(child, 'close').then(([code]) => ({ code, ...output })) };
}

/** A process, or one of its files, can go between listing it and reading it. */
function unlessGone(read, fallback) {
  try {
    return read();
  } catch {
    return fallback;
  }
}

const procFile = (pid, file) => unlessGone(() => readFileSync(`/proc/${pid}/${file}`, 'utf8'), '');

/** The processes that name this folder in their arguments or, for ours and moto, in their environment. */
export function processesUsing(folder) {
  return readdirSync('/proc')
    .filter((pid) => /^\d+$/.test(pid))
    .map((pid) => ({ pid, command: procFile(pid, 'cmdline').replaceAll('\0', ' ') }))
    .filter(
      ({ pid, command }) =>
        command.includes(folder) ||
        (/moto|mortise|main\.js/.test(command) && procFile(pid, 'environ').includes(folder)),
    );
}

/** In the kernel's hexadecimal, where 0100007F is 127.0.0.1. */
export function listeningAddresses(pid) {
  const sockets = readdirSync(`/proc/${pid}/fd`).map((fd) =>
    unlessGone(() => readlinkSync(`/proc/${pid}/fd/${fd}`), ''),
  );
  const rows = (procFile(pid, 'net/tcp') + procFile(pid, 'net/tcp6'))
    .split('\n')
    .map((row) => row.trim().split(/\s+/));
  return rows
    .filter((row) => row[3] === '0A' && sockets.includes(`socket:[${row[9]}]`))
    .map((row) => row[1].split(':')[0]);
}
