// The commands `run`, `worker` and `operator`, with their flags.
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import type { Command, Option } from 'commander';
import type { KubeconfigChoice } from '../../clients/kubernetes/config.js';
import { LOG_LEVELS, type LogLevel } from '../../clients/log.js';
import type { Limit } from '../../domain/annotations/policy.js';
import { SPOT_DRAINS } from '../../domain/interruptions/response.js';
import { DEFAULT_NODE_SELECTOR } from '../../domain/names/names.js';
import { parseSelector, type Selector } from '../../domain/primitives/label-selectors.js';
import { DEFAULT_PROBE_IMAGE } from '../../domain/probe/manifest.js';
import {
  caBundle,
  cidr,
  clusterName,
  duration,
  flag,
  folder,
  gracePeriod,
  hookName,
  httpsUrl,
  interval,
  ipAddress,
  limit,
  namespacedName,
  namespaceName,
  oneOf,
  port,
  queue,
  smallCount,
  textMatching,
  type Toggle,
  toggle,
  uiUrlFlag,
  wholeSeconds,
} from '../shared/flags.js';
import { interruption } from '../shared/interrupt.js';
import type { Role, ServiceSettings } from './roles.js';

export interface ServiceFlags extends KubeconfigChoice {
  clusterName?: string;
  config?: string;
  nodeSelector: Selector;
  minDrainTime: number;
  terminationGracePeriod?: number;
  volumeDetachTimeout: number;
  maxDraining: Limit | 'unlimited';
  maxRetiring: Limit | 'unlimited';
  temporalUiUrl?: string;
  karpenterApi: ServiceSettings['karpenterApi'];
  interruptionQueue?: string;
  lifecycleHook?: string;
  spotDrain: ServiceSettings['spotDrain'];
  awaitLoadBalancers: Toggle;
  loadBalancerTimeout: number;
  surgeTimeout: number;
  probeImage: string;
  probeNamespace: string;
  probePullSecrets?: string;
  repairAfter?: number;
  repairDrainTimeout: number;
  maxUnhealthy: Limit | 'unlimited';
  statusCheckInterval: number;
  reservedEnis: number;
  refreshInterval: number;
  resyncInterval: number;
  sweepInterval: number;
  launchTemplateTtl: number;
  launchTimeout: number;
  registrationTimeout: number;
  initializationTimeout: number;
  clusterEndpoint?: string;
  clusterCaBundle?: string;
  clusterCidr?: string;
  bindAddress: string;
  metricsPort: number;
  healthPort: number;
  logLevel: LogLevel;
  dataDir?: string;
  temporalPort?: number;
  temporalUiPort?: number;
  temporalCommand?: string;
  lease?: string;
}

function timeFlag(name: string, description: string, fallback: string, parse = interval): Option {
  return flag(`${name} <duration>`, description, { parse, fallback });
}

const commonFlags = (): Option[] => [
  flag('--cluster-name <name>', "the name in the instances' cluster tag (required)", {
    parse: clusterName,
    alias: 'CLUSTER_NAME',
  }),
  flag('--node-selector <selector>', 'the Nodes to manage', {
    parse: parseSelector,
    fallback: DEFAULT_NODE_SELECTOR,
  }),
  timeFlag('--min-drain-time', 'the least time from cordon to termination', '5s', duration),
  flag(
    '--termination-grace-period <duration>',
    "a deadline for each Node that is not Karpenter's, from its deletion; it overrides PDBs",
    { parse: gracePeriod },
  ),
  timeFlag('--volume-detach-timeout', 'how long to wait for volumes', '10m', duration),
  flag('--max-draining <limit>', 'how many nodes drain at once: a count or a percentage', {
    parse: limit,
    fallback: 'unlimited',
  }),
  flag('--max-retiring <limit>', 'how many nodes retire at once: a count or a percentage', {
    parse: limit,
    fallback: '1',
  }),
  flag(
    '--karpenter-api <mode>',
    "observe leaves Karpenter's objects alone; own manages them in Karpenter's place",
    {
      parse: oneOf(['observe', 'own']),
      fallback: 'observe',
    },
  ),
  flag('--config <file>', 'hooks and notifications', { parse: textMatching(/./, "Write a file's path.") }),
  timeFlag(
    '--refresh-interval',
    "how often a policy looks for due nodes, and a class's status is resolved again",
    '1m',
  ),
  timeFlag('--resync-interval', 'how often lost workflows are started again', '30s'),
  uiUrlFlag(),
  flag('--bind-address <ip>', 'where metrics and health listen', { parse: ipAddress, fallback: '127.0.0.1' }),
  flag('--metrics-port <port>', 'serves /metrics', { parse: port, fallback: '8080' }),
  flag('--health-port <port>', 'serves /healthz and /readyz', { parse: port, fallback: '8081' }),
  flag('--log-level <level>', LOG_LEVELS.join(', '), {
    parse: oneOf(LOG_LEVELS),
    fallback: 'info',
    alias: 'LOG_LEVEL',
  }),
];

const trafficFlags = (): Option[] =>
  [
    flag('--interruption-queue <name|url>', 'the SQS queue of spot, health and Auto Scaling notices', {
      parse: queue,
      alias: 'INTERRUPTION_QUEUE',
    }),
    flag(
      '--spot-drain <mode>',
      'before-reclaim stops every pod in time for its grace period; respect-budgets lets a protected one die with the instance',
      {
        parse: oneOf(SPOT_DRAINS),
        fallback: 'before-reclaim',
      },
    ),
    flag('--lifecycle-hook <name>', 'the Auto Scaling termination hook that waits for the drain', {
      parse: hookName,
    }),
    toggle(
      '--await-load-balancers',
      'terminate an instance only once it has left its target groups; auto does so if a Service has a node port',
    ),
    timeFlag('--load-balancer-timeout', 'how long to wait for that', '10m', duration),
    timeFlag('--surge-timeout', 'how long a pod waits for its replacement', '10m', duration),
  ].map((option) => option.helpGroup('Interruptions and traffic:'));

const probeFlags = (): Option[] =>
  [
    flag('--probe-image <image>', "an image with Node.js, to try each new node's network from; or none", {
      parse: textMatching(/^\S+$/, 'Write an image, or none.'),
      fallback: DEFAULT_PROBE_IMAGE,
    }),
    flag('--probe-namespace <name>', 'where the probe pods are created', {
      parse: namespaceName,
      fallback: 'default',
    }),
    flag('--probe-pull-secrets <names>', 'their imagePullSecrets', {
      parse: textMatching(/^[a-z0-9.-]+(,[a-z0-9.-]+)*$/, "Write Secrets' names with commas between them."),
    }),
  ].map((option) => option.helpGroup('The network probe:'));

const repairFlags = (): Option[] =>
  [
    flag(
      '--repair-after <duration>',
      'replace a node of a group or pool that has been unhealthy this long (default: never)',
      { parse: wholeSeconds },
    ),
    timeFlag(
      '--repair-drain-timeout',
      "a deadline for that node's drain; it overrides PDBs",
      '10m',
      wholeSeconds,
    ),
    flag('--max-unhealthy <limit>', 'repair stops while more of a group or pool than this is unhealthy', {
      parse: limit,
      fallback: '20%',
    }),
    timeFlag('--status-check-interval', "how often EC2's status checks and scheduled events are read", '1m'),
  ].map((option) => option.helpGroup('Repair:'));

const newNodeFlags = (): Option[] =>
  [
    timeFlag('--registration-timeout', 'how long a new Node has to join', '15m'),
    timeFlag(
      '--initialization-timeout',
      "how long it then has to be ready for pods, or a repair's pods to be healthy",
      '15m',
    ),
  ].map((option) => option.helpGroup('New nodes of NodeClaims and repairs:'));

const ownModeFlags = (): Option[] =>
  [
    timeFlag('--launch-template-ttl', 'how long an unused launch template lasts', '10m'),
    timeFlag('--sweep-interval', 'how often leaks are looked for', '5m', wholeSeconds),
    timeFlag('--launch-timeout', 'how long a NodeClaim may fail to launch', '5m'),
    flag('--reserved-enis <count>', "how many of a node's network interfaces serve no pods", {
      parse: smallCount,
      fallback: '0',
      alias: 'RESERVED_ENIS',
    }),
    flag('--cluster-endpoint <url>', "the API server's address, for new nodes (default: from EKS)", {
      parse: httpsUrl,
      alias: 'CLUSTER_ENDPOINT',
    }),
    flag('--cluster-ca-bundle <base64>', "the API server's CA, for new nodes (default: from EKS)", {
      parse: caBundle,
      alias: 'CLUSTER_CA_BUNDLE',
    }),
    flag('--cluster-cidr <cidr>', "the Services' address range, for AL2023 nodes (default: from EKS)", {
      parse: cidr,
    }),
  ].map((option) => option.helpGroup('Options of --karpenter-api=own:'));

export const embeddedFlags = (): Option[] => [
  flag(
    '--data-dir <folder>',
    "the embedded Temporal's database (default: ~/.local/state/mortise/<cluster>)",
    { parse: folder },
  ),
  flag('--temporal-port <port>', "the embedded Temporal's port (default: 7233, or a free one)", {
    parse: port,
  }),
  flag('--temporal-ui-port <port>', "the embedded Temporal UI's port (default: 8233, or a free one)", {
    parse: port,
  }),
  flag(
    '--temporal-command <file>',
    'the temporal CLI to run it with (default: one that is downloaded once)',
    {
      parse: textMatching(/\S/, "Write the program's path."),
    },
  ),
  flag('--lease <namespace/name>', 'work only while holding this Lease', { parse: namespacedName }),
];

/** The worker and the operator take the same flags, so that one set of variables serves a whole installation. */
export function serviceFlags(): Option[] {
  return [
    ...commonFlags(),
    ...trafficFlags(),
    ...probeFlags(),
    ...repairFlags(),
    ...newNodeFlags(),
    ...ownModeFlags(),
  ];
}

export function requireClusterName(command: Command, { clusterName: name }: ServiceFlags): string {
  return name ?? command.error('No cluster name; pass --cluster-name or set CLUSTER_NAME.');
}

export function addRunCommands(program: Command): void {
  function add(name: string, description: string, roles: Role[], extras: Option[] = []): void {
    const command: Command = program.command(name).description(description);
    for (const option of [...serviceFlags(), ...extras]) command.addOption(option);
    command.action(async (flags: ServiceFlags) => {
      const clusterName = requireClusterName(command, flags);
      const signal = interruption();
      // Loaded late: the SDKs take a second, which --help and a wrong flag should not wait for.
      const { runService } = await import('./service.js');
      await runService(await settingsOf(flags, clusterName, roles), signal);
    });
  }

  add(
    'run',
    'run the worker and the operator, on an embedded Temporal development server unless TEMPORAL_ADDRESS is set',
    ['worker', 'operator'],
    embeddedFlags(),
  );
  add('worker', 'run only the Temporal worker', ['worker']);
  add('operator', 'run only the operator', ['operator']);
}

export function dataDirOf({ dataDir }: { dataDir?: string }, clusterName: string): string {
  const stateHome = process.env.XDG_STATE_HOME?.length
    ? process.env.XDG_STATE_HOME
    : join(homedir(), '.local', 'state');
  return resolve(dataDir ?? join(stateHome, 'mortise', clusterName));
}

export async function settingsOf(
  flags: ServiceFlags,
  clusterName: string,
  roles: Role[],
): Promise<ServiceSettings> {
  const { loadConfig, NO_CONFIG } = await import('../../clients/config-file.js');
  const config = flags.config === undefined ? NO_CONFIG : await loadConfig(flags.config, process.env);
  const { nodeSelector, bindAddress, metricsPort, healthPort, logLevel } = flags;
  return {
    roles,
    config,
    clusterName,
    nodeSelector,
    bindAddress,
    metricsPort,
    healthPort,
    logLevel,
    kubeconfig: flags.kubeconfig,
    context: flags.context,
    karpenterApi: flags.karpenterApi,
    temporalUiUrl: flags.temporalUiUrl,
    interruptionQueue: flags.interruptionQueue,
    spotDrain: flags.spotDrain,
    refreshMs: flags.refreshInterval,
    resyncMs: flags.resyncInterval,
    sweepMs: flags.sweepInterval,
    templateIdleMs: flags.launchTemplateTtl,
    statusCheckMs: flags.statusCheckInterval,
    reservedEnis: flags.reservedEnis,
    repair:
      flags.repairAfter === undefined
        ? undefined
        : {
            afterMs: flags.repairAfter,
            drainTimeoutMs: flags.repairDrainTimeout,
            maxUnhealthy: flags.maxUnhealthy === 'unlimited' ? undefined : flags.maxUnhealthy,
          },
    probe:
      flags.probeImage === 'none'
        ? undefined
        : {
            image: flags.probeImage,
            namespace: flags.probeNamespace,
            pullSecrets: flags.probePullSecrets?.split(',') ?? [],
          },
    timeouts: {
      launchMs: flags.launchTimeout,
      registrationMs: flags.registrationTimeout,
      initializationMs: flags.initializationTimeout,
    },
    cluster: {
      endpoint: flags.clusterEndpoint,
      caBundle: flags.clusterCaBundle,
      serviceCidr: flags.clusterCidr,
    },
    policy: {
      minDrainMs: flags.minDrainTime,
      volumeDetachTimeoutMs: flags.volumeDetachTimeout,
      terminationGraceMs: flags.terminationGracePeriod,
      maxDraining: flags.maxDraining === 'unlimited' ? undefined : flags.maxDraining,
      maxRetiring: flags.maxRetiring === 'unlimited' ? undefined : flags.maxRetiring,
      surgeTimeoutMs: flags.surgeTimeout,
      loadBalancerTimeoutMs: flags.awaitLoadBalancers ? flags.loadBalancerTimeout : undefined,
      isLoadBalancerWaitAutomatic: flags.awaitLoadBalancers === 'auto' || undefined,
      lifecycleHook: flags.lifecycleHook,
      // The policy is published and recorded, so it gets only what anyone may see of a hook.
      hooks: config.hooks.length > 0 ? config.hooks.map(({ settings }) => settings) : undefined,
    },
    lease: flags.lease,
    embedded: {
      command: flags.temporalCommand,
      dataDir: dataDirOf(flags, clusterName),
      port: flags.temporalPort,
      uiPort: flags.temporalUiPort,
    },
  };
}
