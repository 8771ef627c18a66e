import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import type { Command, Option } from 'commander';
import { interruption } from './interrupt.js';
import type { Role, ServiceSettings } from './roles.js';
import { embeddedFlags, requireClusterName, type ServiceFlags, serviceFlags } from './service-flags.js';

export function addRunCommands(program: Command): void {
  function add(name: string, description: string, roles: Role[], extras: Option[] = []): void {
    const command: Command = program.command(name).description(description);
    for (const option of [...serviceFlags(), ...extras]) command.addOption(option);
    command.action(async (flags: ServiceFlags) => {
      const clusterName = requireClusterName(command, flags);
      const signal = interruption();
      // Loaded late: the SDKs take a second, which --help and a wrong flag should not wait for.
      const { runService } = await import('./service.js');
      await runService(settingsOf(flags, clusterName, roles), signal);
    });
  }

  add(
    'run',
    'run the worker and the operator, on an embedded Temporal unless TEMPORAL_ADDRESS is set',
    ['worker', 'operator'],
    embeddedFlags(),
  );
  add('worker', 'run only the Temporal worker', ['worker']);
  add('operator', 'run only the operator', ['operator']);
}

export function settingsOf(flags: ServiceFlags, clusterName: string, roles: Role[]): ServiceSettings {
  const { nodeSelector, bindAddress, metricsPort, healthPort, logLevel } = flags;
  const stateHome = process.env.XDG_STATE_HOME?.length
    ? process.env.XDG_STATE_HOME
    : join(homedir(), '.local', 'state');
  return {
    roles,
    clusterName,
    nodeSelector,
    bindAddress,
    metricsPort,
    healthPort,
    logLevel,
    karpenterApi: flags.karpenterApi,
    temporalUiUrl: flags.temporalUiUrl,
    interruptionQueue: flags.interruptionQueue,
    spotDrain: flags.spotDrain,
    refreshMs: flags.refreshInterval,
    resyncMs: flags.resyncInterval,
    sweepMs: flags.sweepInterval,
    templateIdleMs: flags.launchTemplateTtl,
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
      lifecycleHook: flags.lifecycleHook,
    },
    embedded: {
      dataDir: resolve(flags.dataDir ?? join(stateHome, 'mortise', clusterName)),
      port: flags.temporalPort,
      uiPort: flags.temporalUiPort,
    },
  };
}
