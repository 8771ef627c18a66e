import { isIPv6 } from 'node:net';
import type { Log } from '../clients/log.js';
import { HealthServer } from './health.js';
import { MetricsServer } from './metrics.js';
import { checkPort, freePort, LOOPBACK } from './ports.js';
import { installRuntime } from './runtime.js';

export interface Addresses {
  bindAddress: string;
  metricsPort: number;
  healthPort: number;
}

export interface Servers {
  health: HealthServer;
  metrics: MetricsServer;
}

export async function listen(
  { bindAddress, healthPort, metricsPort }: Addresses,
  log: Log,
): Promise<Servers> {
  const host = isIPv6(bindAddress) ? `[${bindAddress}]` : bindAddress;
  const health = new HealthServer();
  const boundHealthPort = await checkPort(bindAddress, healthPort, '--health-port');
  await health.listen(bindAddress, boundHealthPort);
  const boundMetricsPort = await checkPort(bindAddress, metricsPort, '--metrics-port');
  const sdkAddress = `${LOOPBACK}:${await freePort()}`;
  const metrics = new MetricsServer(sdkAddress);
  await metrics.listen(bindAddress, boundMetricsPort);
  installRuntime(log, sdkAddress);
  log.info(
    { health: `http://${host}:${boundHealthPort}`, metrics: `http://${host}:${boundMetricsPort}/metrics` },
    'Listening',
  );
  return { health, metrics };
}
