// Reads kubeconfigs as kubectl does. The library's own reader rejects a file for entries that are not in use, and
// drops fields such as `tokenFile`, so it is handed only the cluster and the user that are selected.
// https://kubernetes.io/docs/concepts/configuration/organize-cluster-access-kubeconfig/
import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { type Cluster, KubeConfig } from '@kubernetes/client-node';
import { parse } from 'yaml';
import * as z from 'zod';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { unknownName } from '../../domain/primitives/nearest.js';
import { decodeText } from '../decode-text.js';
import { proxyFor } from '../proxy.js';
import { listOf } from './schemas.js';

/** Go writes an unset field as null or as an empty string. */
const text = z.coerce
  .string()
  .nullish()
  .transform((value) => (value?.length ? value : undefined));
const flag = z.boolean().nullish();

const clusterSchema = z.looseObject({
  server: text,
  'certificate-authority': text,
  'certificate-authority-data': text,
  'insecure-skip-tls-verify': flag,
  'tls-server-name': text,
  'proxy-url': text,
  extensions: listOf(z.object({ name: text, extension: z.unknown() })),
});

const execSchema = z.object({
  apiVersion: text,
  command: z.string(),
  args: listOf(z.coerce.string()),
  env: listOf(z.object({ name: z.string(), value: text })),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: text,
});

const userSchema = z.object({
  'client-certificate': text,
  'client-certificate-data': text,
  'client-key': text,
  'client-key-data': text,
  token: text,
  tokenFile: text,
  // This is no field of kubectl's, but the library reads it and so earlier releases did.
  'token-file': text,
  username: text,
  password: text,
  as: text,
  'as-uid': text,
  'as-groups': listOf(z.string()),
  'as-user-extra': z.record(z.string(), z.array(z.string())).nullish(),
  'auth-provider': z.unknown().optional(),
  exec: execSchema.nullish(),
});

const entries = listOf(z.looseObject({ name: text }));
const fileSchema = z.object({
  'current-context': text,
  contexts: entries,
  clusters: entries,
  users: entries,
});

type KubeconfigFile = z.output<typeof fileSchema> & { path: string };
export type ExecConfig = z.output<typeof execSchema>;

/** How to reach one cluster as one user. */
export interface ClusterAccess {
  /** The client library's config supplies TLS, static credentials and OIDC. */
  config: KubeConfig;
  tokenFile?: string;
  exec?: ExecConfig;
  /** What the cluster's entry holds for the credential plugin. */
  execExtension?: unknown;
  headers?: Record<string, string | string[]>;
}

/** The flags `--kubeconfig` and `--context`. */
export interface KubeconfigChoice {
  kubeconfig?: string;
  context?: string;
}

export function loadKubeConfig(
  env: NodeJS.ProcessEnv = process.env,
  choice: KubeconfigChoice = {},
): ClusterAccess {
  const files = readKubeconfigs(env, choice);
  return files.length > 0 ? selectedIn(files, env, choice.context) : inCluster(env);
}

export function contextNames(env: NodeJS.ProcessEnv, choice: KubeconfigChoice): string[] {
  return contextsIn(readKubeconfigs(env, choice));
}

class NoKubeconfig extends UserError {}

interface KubeContext {
  name: string;
  cluster: string;
  isSelected: boolean;
}

/** Without a kubeconfig there are none, but a pod's service account counts as one with no name. */
export function listContexts(env: NodeJS.ProcessEnv, choice: KubeconfigChoice): KubeContext[] {
  try {
    const files = readKubeconfigs(env, choice);
    if (files.length === 0) return [{ name: '', cluster: '', isSelected: true }];
    const names = contextsIn(files);
    if (choice.context !== undefined && !names.includes(choice.context))
      throw unknownName('context', choice.context, names);
    const current = choice.context ?? files.map((file) => file['current-context']).find(Boolean);
    return names.map((name) => {
      const { cluster = '' } = entryIn(files, 'context', name, z.object({ cluster: text })).fields;
      return { name, cluster, isSelected: name === current };
    });
  } catch (error) {
    if (error instanceof NoKubeconfig && choice.context === undefined) return [];
    throw error;
  }
}

function contextsIn(files: readonly KubeconfigFile[]): string[] {
  return files.flatMap(({ contexts }) => contexts.flatMap(({ name }) => name ?? []));
}

/** There are none in a pod, whose service account is used instead. */
function readKubeconfigs(
  env: NodeJS.ProcessEnv,
  { kubeconfig, context }: KubeconfigChoice,
): KubeconfigFile[] {
  if (kubeconfig !== undefined) {
    if (!existsSync(kubeconfig)) throw new UserError(`No kubeconfig at ${kubeconfig}; check --kubeconfig.`);
    return [readKubeconfig(kubeconfig)];
  }
  const candidates = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : [join(homedir(), '.kube', 'config')];
  const paths = candidates.filter((path) => existsSync(path));
  if (paths.length > 0) return paths.map(readKubeconfig);

  // The library's own default would fall back to localhost:8080.
  if (env.KUBECONFIG || context || !env.KUBERNETES_SERVICE_HOST)
    throw new NoKubeconfig(
      `No kubeconfig at ${candidates.join(' or ')}; point KUBECONFIG at your cluster's.`,
    );
  return [];
}

function inCluster(env: NodeJS.ProcessEnv): ClusterAccess {
  const pod = new KubeConfig();
  pod.loadFromCluster();
  const { server, caFile } = pod.clusters[0] as Cluster;
  const config = new KubeConfig();
  config.loadFromClusterAndUser(
    { name: 'pod', server, caFile, skipTLSVerify: false, proxyUrl: proxyFor(new URL(server), env) },
    { name: 'pod' },
  );
  return { config, tokenFile: join(dirname(caFile ?? ''), 'token') };
}

function readKubeconfig(path: string): KubeconfigFile {
  return explained(path, () => {
    const document: unknown = parse(decodeText(readFileSync(path)), {
      version: '1.1',
      uniqueKeys: false,
      logLevel: 'error',
    });
    return { ...fileSchema.parse(document ?? {}), path };
  });
}

function explained<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    const [issue] = error instanceof z.ZodError ? error.issues : [];
    // A YAML error goes on to quote the file, which holds credentials.
    const [cause = ''] = (issue ? `${issue.path.join('.')}: ${issue.message}` : messageOf(error)).split('\n');
    throw new UserError(
      `Cannot read kubeconfig ${path} (${cause}); repair it or point KUBECONFIG elsewhere.`,
    );
  }
}

/** Of two entries with one name, the earlier file's wins. Paths in an entry are relative to its file. */
function entryIn<T>(
  files: readonly KubeconfigFile[],
  kind: 'context' | 'cluster' | 'user',
  name: string | undefined,
  schema: z.ZodType<T>,
): { fields: T; absolute: (path?: string) => string | undefined } {
  const isNamed = (entry: { name?: string }): boolean => entry.name === name;
  const file = files.find((one) => one[`${kind}s`].some(isNamed));
  const { path = '' } = file ?? {};
  return {
    fields: explained(path, () => schema.parse(file?.[`${kind}s`].find(isNamed)?.[kind] ?? {})),
    absolute: (relative) => relative && resolve(dirname(path), relative),
  };
}

function selectedIn(
  files: readonly KubeconfigFile[],
  env: NodeJS.ProcessEnv,
  chosen?: string,
): ClusterAccess {
  if (chosen !== undefined && !contextsIn(files).includes(chosen))
    throw unknownName('context', chosen, contextsIn(files));
  const current = chosen ?? files.map((file) => file['current-context']).find(Boolean);
  const context = entryIn(files, 'context', current, z.object({ cluster: text, user: text })).fields;
  const cluster = entryIn(files, 'cluster', context.cluster, clusterSchema);
  const { fields: user, absolute } = entryIn(files, 'user', context.user, userSchema);
  const url = serverUrlOf(cluster.fields, user);
  if (!url) {
    const paths = files.map(({ path }) => path).join(delimiter);
    throw new UserError(`Kubeconfig ${paths} selects no cluster; run kubectl config use-context.`);
  }

  const config = new KubeConfig();
  config.loadFromClusterAndUser(
    {
      name: 'selected',
      server: url.href,
      caFile: cluster.absolute(cluster.fields['certificate-authority']),
      caData: cluster.fields['certificate-authority-data'],
      // The library refuses plain HTTP, as to `kubectl proxy`, without this.
      skipTLSVerify: url.protocol === 'http:' || cluster.fields['insecure-skip-tls-verify'] === true,
      tlsServerName: cluster.fields['tls-server-name'],
      proxyUrl: cluster.fields['proxy-url'] ?? proxyFor(url, env),
    },
    {
      name: 'selected',
      certFile: absolute(user['client-certificate']),
      certData: user['client-certificate-data'],
      keyFile: absolute(user['client-key']),
      keyData: user['client-key-data'],
      token: user.token,
      username: user.username,
      password: user.password,
      authProvider: user['auth-provider'],
    },
  );
  const { exec } = user;
  return {
    config,
    tokenFile: absolute(user.tokenFile ?? user['token-file']),
    // A bare command is looked for on PATH.
    exec: exec?.command.includes('/')
      ? { ...exec, command: absolute(exec.command) ?? '' }
      : (exec ?? undefined),
    execExtension: cluster.fields.extensions.find(({ name }) => name === 'client.authentication.k8s.io/exec')
      ?.extension,
    headers: impersonationHeaders(user),
  };
}

/** A server with no scheme uses TLS if anything about TLS is configured. */
function serverUrlOf(
  cluster: z.output<typeof clusterSchema>,
  user: z.output<typeof userSchema>,
): URL | undefined {
  const { server = '' } = cluster;
  const hasTls = Object.entries({ ...cluster, ...user }).some(
    ([field, value]) => value && /certificate|tls-verify/.test(field),
  );
  const url = server.includes('://') ? server : `${hasTls ? 'https' : 'http'}://${server}`;
  return URL.canParse(url) ? new URL(url) : undefined;
}

// https://kubernetes.io/docs/reference/access-authn-authz/user-impersonation/
function impersonationHeaders(user: z.output<typeof userSchema>): Record<string, string | string[]> {
  const extras = Object.entries(user['as-user-extra'] ?? {});
  return {
    ...(user.as && { 'impersonate-user': user.as }),
    ...(user['as-uid'] && { 'impersonate-uid': user['as-uid'] }),
    ...(user['as-groups'].length > 0 && { 'impersonate-group': user['as-groups'] }),
    ...Object.fromEntries(
      extras.map(([key, values]) => [`impersonate-extra-${encodeURIComponent(key)}`, values]),
    ),
  };
}
