// Tells a scratch folder from an emptyDir that may hold data. Only names can, so an unknown one counts as data.

export interface EmptyDir {
  name: string;
  mounts: readonly { path: string; isReadOnly: boolean; isOfInitContainer: boolean }[];
}

const DATA = /\b(data|db|database|storage|state|wal|queue|uploads?|backups?)\b/;
const SCRATCH =
  /\b(te?mp|tmpdir|scratch|caches?|run|sock(et)?s?|logs?|conf(ig)?s?|certs?|tls|secrets?|tokens?|keyring|plugins?|bin|static|work(dir|ing)?|home|shared)\b/;
/** These service meshes add folders to every pod, one of which is called `istio-data`. */
const OF_A_MESH = /^(istio|linkerd|envoy|workload|credential)-/;

export function isScratch({ name, mounts }: EmptyDir): boolean {
  if (OF_A_MESH.test(name)) return true;
  const words = [name, ...mounts.map(({ path }) => path)].join(' ').toLowerCase().replaceAll('_', '-');
  if (DATA.test(name)) return /\b(te?mp|scratch|cache)\b/.test(words);
  // What an init container fills is filled again at the next start.
  const isRebuilt = mounts.length > 0 && mounts.every((one) => one.isReadOnly || one.isOfInitContainer);
  return isRebuilt || SCRATCH.test(words);
}
