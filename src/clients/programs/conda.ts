// Installs pinned programs from conda-forge into the user's cache folder, once.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, join } from 'node:path';
import { lock } from 'proper-lockfile';
import which from 'which';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import { withDeadline } from '../retry.js';
import { Program } from './program.js';

export interface Toolset {
  name: string;
  packages: string[];
}

interface Download {
  url: string;
  sha256: string;
}

export interface InstallOptions {
  report: (progress: string) => void;
  signal?: AbortSignal;
  env?: NodeJS.ProcessEnv;
  platform?: string;
  micromamba?: Download;
}

const MICROMAMBA: Download = {
  url: 'https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64',
  sha256: '366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3',
};

/** Resolves to the folder that holds the toolset's programs. */
export async function install({ name, packages }: Toolset, options: InstallOptions): Promise<string> {
  const { env = process.env, platform = `${process.platform}-${process.arch}` } = options;
  if (platform !== 'linux-x64') {
    throw new UserError(
      `The pinned ${name} programs are built for Linux on x86-64 only, and this is ${platform}; use such a machine, VM or container.`,
    );
  }
  const cache = join(env.XDG_CACHE_HOME?.length ? env.XDG_CACHE_HOME : join(homedir(), '.cache'), 'mortise');
  const prefix = join(cache, `${name}-${sha256(packages.join()).slice(0, 8)}`);
  // The receipt is written last, so that an interrupted install is never taken for a whole one.
  const receipt = join(prefix, '.installed');
  if (existsSync(receipt)) return join(prefix, 'bin');

  await mkdir(cache, { recursive: true });
  const unlock = await lock(prefix, {
    realpath: false,
    retries: { retries: 1800, factor: 1, minTimeout: SECOND_MS },
  });
  try {
    if (!existsSync(receipt)) {
      await rm(prefix, { recursive: true, force: true });
      await createEnvironment(await findInstaller(cache, options), prefix, packages, options);
      await writeFile(receipt, packages.join('\n'));
    }
  } finally {
    await unlock();
  }
  return join(prefix, 'bin');
}

async function findInstaller(cache: string, options: InstallOptions): Promise<string> {
  const { env = process.env, micromamba = MICROMAMBA, report, signal } = options;
  for (const name of ['micromamba', 'mamba', 'conda']) {
    const found = await which(name, { path: env.PATH, nothrow: true });
    if (found) return found;
  }
  const file = join(cache, 'micromamba');
  if (existsSync(file)) return file;

  report(`Found no micromamba, mamba or conda; fetching ${micromamba.url}`);
  const bytes = await withDeadline(10 * MINUTE_MS, signal, async (deadline) => {
    const response = await fetch(micromamba.url, { signal: deadline });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  }).catch((error: unknown) => {
    throw new UserError(
      `Cannot fetch ${micromamba.url} (${messageOf(error)}); put micromamba, mamba or conda on PATH.`,
    );
  });
  if (sha256(bytes) !== micromamba.sha256) {
    throw new UserError(
      `${micromamba.url} has the wrong checksum, so it was not run; put micromamba, mamba or conda on PATH.`,
    );
  }
  const partial = `${file}.${process.pid}`;
  await writeFile(partial, bytes, { mode: 0o755 });
  await rename(partial, file);
  return file;
}

async function createEnvironment(
  installer: string,
  prefix: string,
  packages: string[],
  options: InstallOptions,
): Promise<void> {
  const { env = process.env, report, signal } = options;
  report(`Installing ${packages.join(', ')} with ${basename(installer)} into ${prefix} (once)`);
  const logFile = `${prefix}.log`;
  const channel = ['--override-channels', '--channel', 'conda-forge'];
  const args = ['create', '--yes', '--prefix', prefix, ...channel, ...packages];
  const program = new Program({ command: installer, args, env, logFile });
  const startedAtMs = Date.now();
  const elapsed = (): string => formatDuration(Date.now() - startedAtMs);
  const ticker = setInterval(
    () => report(`Still installing after ${elapsed()}; details are in ${logFile}`),
    5 * SECOND_MS,
  );
  const abandon = (): void => void program.kill();
  signal?.addEventListener('abort', abandon);
  const exit = await program.exited;
  signal?.removeEventListener('abort', abandon);
  clearInterval(ticker);
  if (exit !== 0)
    throw new UserError(`${basename(installer)} could not install ${packages.join(', ')}; see ${logFile}.`);
  report(`Installed in ${elapsed()}`);
}

function sha256(data: string | Buffer): string {
  return createHash('sha256').update(data).digest('hex');
}
