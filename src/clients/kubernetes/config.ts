import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { KubeConfig } from '@kubernetes/client-node';
import { messageOf, UserError } from '../../domain/primitives/errors.js';

/** Finds the kubeconfig as kubectl does. The library's own default would fall back to localhost:8080. */
export function loadKubeConfig(env: NodeJS.ProcessEnv = process.env): KubeConfig {
  const candidates = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : [join(homedir(), '.kube', 'config')];
  const files = candidates.filter((file) => existsSync(file));
  const config = new KubeConfig();

  if (files.length === 0) {
    if (env.KUBECONFIG || !env.KUBERNETES_SERVICE_HOST) {
      throw new UserError(`No kubeconfig at ${candidates.join(' or ')}; point KUBECONFIG at your cluster's.`);
    }
    config.loadFromCluster();
    return config;
  }

  // Of two entries with one name the library picks the first, which is kubectl's rule too.
  const parts = files.map(loadFile);
  config.loadFromOptions({
    clusters: parts.flatMap((part) => part.clusters),
    users: parts.flatMap((part) => part.users),
    contexts: parts.flatMap((part) => part.contexts),
    currentContext: parts.map((part) => part.currentContext).find(Boolean) ?? '',
  });
  if (!config.getCurrentCluster()) {
    throw new UserError(
      `Kubeconfig ${files.join(delimiter)} selects no cluster; run kubectl config use-context.`,
    );
  }
  return config;
}

function loadFile(file: string): KubeConfig {
  const config = new KubeConfig();
  try {
    config.loadFromFile(file);
  } catch (error) {
    // A YAML error goes on to quote the file, which holds credentials.
    const [cause] = messageOf(error).split('\n');
    throw new UserError(
      `Cannot read kubeconfig ${file} (${cause ?? ''}); repair it or point KUBECONFIG elsewhere.`,
    );
  }
  return config;
}
