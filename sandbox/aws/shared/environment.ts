import { join } from 'node:path';

export const CLUSTER_NAME = 'sandbox';
export const REGION = 'us-west-2';

/** Variables that could lead a process to the user's own cluster, account or Temporal. */
export function isConnectionVariable(name: string): boolean {
  return /^(AWS_|TEMPORAL_|MORTISE_|KUBE|CLUSTER_|INTERRUPTION_QUEUE$|LOG_LEVEL$)/.test(name);
}

/** Points the AWS SDK and CLI at the emulator, and away from the user's files and the metadata address. */
export function awsVariables(folder: string, endpoint: string): Record<string, string> {
  return {
    AWS_ENDPOINT_URL: endpoint,
    AWS_REGION: REGION,
    AWS_ACCESS_KEY_ID: 'mortise',
    AWS_SECRET_ACCESS_KEY: 'sandbox',
    AWS_EC2_METADATA_DISABLED: 'true',
    AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true',
    AWS_CONFIG_FILE: join(folder, 'no-aws-config'),
    AWS_SHARED_CREDENTIALS_FILE: join(folder, 'no-aws-credentials'),
  };
}

/** For a child process: nothing of the user's environment but where programs and the cache are. */
export function isolated(variables: Record<string, string | undefined>): NodeJS.ProcessEnv {
  const { PATH, HOME, XDG_CACHE_HOME } = process.env;
  return { PATH, HOME, XDG_CACHE_HOME, AWS_EC2_METADATA_DISABLED: 'true', ...variables };
}

/** The folder with `mortise` and `kubectl`. The programs' own folder would shadow the user's Python. */
export function shortcutsIn(folder: string): string {
  return join(folder, 'bin');
}
