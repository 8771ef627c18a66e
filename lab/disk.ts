// Builds the disk that all guests share, from Debian's packages and the sandbox's programs. It mounts nothing.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { SANDBOX_TOOLSET } from '../sandbox/sandbox.js';
import { install } from '../src/clients/programs/conda.js';
import { buildMortise, packImages } from './images.js';
import { powerOn } from './qemu.js';

const OF_A_NODE =
  'linux-image-cloud-amd64,busybox-static,kmod,containerd,runc,containernetworking-plugins,iptables,conntrack,iproute2,mount,util-linux';
const OF_AN_IMAGE = 'busybox-static,dnsmasq-base,libstdc++6';

const here = (path: string): string => new URL(path, import.meta.url).pathname;

/** Resolves to the folder that has the kernel and the disk. It is built again only when the lab's files or Mortise change. */
export async function buildDisk(report: (progress: string) => void): Promise<string> {
  const bin = await install(SANDBOX_TOOLSET, { report });
  const built = readdirSync(here('../dist/cli')).filter((name) => name.endsWith('.js'));
  const sources = [
    'disk.ts',
    'images.ts',
    '../Dockerfile',
    ...built.map((name) => `../dist/cli/${name}`),
    ...readdirSync(here('guest')).map((name) => `guest/${name}`),
  ];
  const hash = createHash('sha256').update(
    bin + process.version + sources.map((file) => readFileSync(here(file), 'utf8')).join(),
  );
  const [disk, version] = [join(dirname(bin), '..', 'lab'), hash.digest('hex')];
  const receipt = join(disk, `built-${version}`);
  if (existsSync(receipt)) return disk;

  report(`Building the guests' disk in ${disk} (once)`);
  rmSync(disk, { recursive: true, force: true });
  const scratch = join(disk, 'scratch');
  const [node, image] = [
    unpack(OF_A_NODE, join(scratch, 'node')),
    unpack(OF_AN_IMAGE, join(scratch, 'image')),
  ];
  copyNode(join(image, 'usr/local'));
  writeFileSync(join(image, 'etc/passwd'), 'nobody:x:65534:65534::/:/busybox/false\n');
  cpSync(here('guest'), join(node, 'lab'), { recursive: true });
  for (const name of ['kubelet', 'kube-proxy']) cpSync(join(bin, name), join(node, 'usr/bin', name));
  await buildMortise(join(scratch, 'mortise'), join(scratch, 'stages'));
  packImages(image, join(scratch, 'mortise'), join(scratch, 'archive'), join(node, 'lab/images.tar'));
  const [release = ''] = readdirSync(join(node, 'lib/modules'));
  cpSync(join(node, `boot/vmlinuz-${release}`), join(disk, 'kernel'));
  execFileSync('mke2fs', [
    '-q',
    '-t',
    'ext4',
    '-O',
    '^has_journal',
    '-d',
    node,
    join(disk, 'root.img'),
    '4G',
  ]);
  rmSync(scratch, { recursive: true });

  report('Booting it, to do what the packages would have done as they were installed');
  const guest = powerOn({
    disk,
    variables: { task: 'prepare' },
    isWritable: true,
    logFile: join(disk, 'log'),
  });
  await guest.exited;
  if (!guest.output().includes('The disk is ready')) throw new Error(`The guest failed:\n${guest.output()}`);
  writeFileSync(receipt, '');
  return disk;
}

/** conda-forge's build of Node has its libraries in the folder `lib` beside its `bin`, and looks for them there. */
function copyNode(prefix: string): void {
  cpSync(process.execPath, join(prefix, 'bin/node'));
  const libraries =
    execFileSync('ldd', [process.execPath], { encoding: 'utf8' }).match(/(?<==> )\/\S+/g) ?? [];
  for (const path of libraries.filter((one) => one.startsWith(dirname(process.execPath))))
    cpSync(realpathSync(path), join(prefix, 'lib', basename(path)));
}

/** No script of a package runs, and so no daemon starts on this machine. */
function unpack(packages: string, root: string): string {
  mkdirSync(root, { recursive: true });
  execFileSync('mmdebstrap', ['--quiet', '--variant=extract', `--include=${packages}`, 'bookworm', root]);
  for (const folder of ['busybox', 'dev', 'proc', 'sys', 'run', 'tmp'])
    mkdirSync(join(root, folder), { recursive: true });
  for (const applet of execFileSync(join(root, 'bin/busybox'), ['--list'], { encoding: 'utf8' })
    .trim()
    .split('\n'))
    symlinkSync('/bin/busybox', join(root, 'busybox', applet));
  return root;
}
