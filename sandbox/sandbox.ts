import { exec } from 'node:child_process';
import { setMaxListeners } from 'node:events';
import { mkdirSync, symlinkSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { Client } from '@temporalio/client';
import { pino } from 'pino';
import type { KubeApi } from '../src/clients/kubernetes/api.js';
import { install, type InstallOptions, type Toolset } from '../src/clients/programs/conda.js';
import type { Program } from '../src/clients/programs/program.js';
import { createTemporalClient } from '../src/clients/temporal/client.js';
import { crdOf } from '../src/domain/api/crds.js';
import { apiVersionOf, KINDS } from '../src/domain/api/kinds.js';
import {
  databaseIn,
  type DevServerSpec,
  startDevServer,
  TEMPORAL_TOOLSET,
} from '../src/workers/dev-server.js';
import { MORTISE_BIN } from '../src/workers/paths.js';
import { freePort, LOOPBACK } from '../src/workers/ports.js';
import { AwsEmulator } from './aws/emulator.js';
import { Account } from './aws/shared/account.js';
import {
  awsVariables,
  CLUSTER_NAME,
  isConnectionVariable,
  isolated,
  shortcutsIn,
} from './aws/shared/environment.js';
import { CloudController } from './cloud-controller.js';
import { ControlPlane } from './control-plane.js';
import { Fleet } from './fleet.js';
import { Kubelet } from './kubelet.js';
import { collectionPath, type Manifest } from './manifests.js';
import { MortiseProcess } from './mortise-process.js';
import { until } from './until.js';

export const SANDBOX_TOOLSET: Toolset = {
  name: 'sandbox',
  packages: [
    'kubernetes-server=1.34.3',
    'kubernetes-client=1.34.3',
    'etcd=3.4.16',
    'moto=5.1.22',
    'flask=3.1',
    'flask-cors=6.0',
  ],
};

interface Servers {
  folder: string;
  bin: string;
  controlPlane: ControlPlane;
  aws: AwsEmulator;
  temporalSpec: DevServerSpec;
  temporalServer?: Program;
}

interface SandboxOptions extends Pick<InstallOptions, 'report' | 'signal'>, Pick<DevServerSpec, 'go'> {
  /** Without it, Temporal waits for `startTemporal`. */
  withTemporal?: boolean;
  /** The lab's address for the API server. With it, nothing stands in for a kubelet. */
  addressForNodes?: string;
}

/** Kubernetes, Temporal and an AWS emulator on loopback, in a temporary folder. */
export class Sandbox {
  readonly api: KubeApi;
  readonly account: Account;
  readonly temporal: Client;
  readonly kubelet: Kubelet;
  readonly cloudController: CloudController;
  readonly fleet: Fleet;
  /** For the Node that runs each Mortise. */
  nodeFlags: readonly string[] = [];
  private readonly mortises: MortiseProcess[] = [];
  private readonly stopping = new AbortController();

  /** Installs the programs first, if need be. It replaces this process's connection variables with its own. */
  static async start({
    report,
    signal,
    go,
    withTemporal = true,
    addressForNodes,
  }: SandboxOptions): Promise<Sandbox> {
    const bin = await install(SANDBOX_TOOLSET, { report, signal });
    const command = join(await install(TEMPORAL_TOOLSET, { report, signal }), 'temporal');
    const folder = await mkdtemp(join(tmpdir(), 'mortise-sandbox-'));
    const servers: Servers = {
      folder,
      bin,
      controlPlane: new ControlPlane(bin, folder, go, addressForNodes),
      aws: new AwsEmulator(bin, folder),
      temporalSpec: {
        command,
        folder,
        go,
        namespace: 'default',
        port: await freePort(),
        uiPort: await freePort(),
        metricsPort: await freePort(),
      },
    };
    const starts = await Promise.allSettled([
      servers.controlPlane.start(signal),
      servers.aws.start(signal),
      withTemporal &&
        startDevServer(servers.temporalSpec, signal).then((server) => (servers.temporalServer = server)),
    ]);
    const failed = starts.find((start) => start.status === 'rejected');
    if (!failed) return new Sandbox(servers, addressForNodes === undefined);
    await stopServers(servers);
    throw failed.reason;
  }

  private constructor(
    private readonly servers: Servers,
    standsInForKubelets: boolean,
  ) {
    for (const name of Object.keys(process.env).filter(isConnectionVariable))
      Reflect.deleteProperty(process.env, name);
    Object.assign(process.env, this.variables);
    setMaxListeners(0, this.stopping.signal);

    mkdirSync(shortcutsIn(this.folder));
    for (const name of ['mortise', 'kubectl-mortise'])
      symlinkSync(MORTISE_BIN, join(shortcutsIn(this.folder), name));
    symlinkSync(this.kubectl, join(shortcutsIn(this.folder), 'kubectl'));

    this.api = this.controlPlane.connect();
    this.account = new Account(this.aws.url);
    this.temporal = createTemporalClient({
      namespace: 'default',
      connection: { address: this.temporalAddress },
    });
    this.kubelet = new Kubelet(this.api, pino({ enabled: false }), this.stopping.signal);
    this.kubelet.isStandingIn = standsInForKubelets;
    this.fleet = new Fleet(this.api, this.account.ec2);
    this.cloudController = new CloudController(this.api, this.kubelet.cache, this.aws.instances);
    void this.cloudController.run(this.stopping.signal);
    this.aws.fleets.on('boot', (boot) => this.kubelet.boot(boot));
    this.aws.autoScaling.machines.on('boot', (boot) => this.kubelet.boot(boot));
    this.aws.instances.on('down', (ids) => this.kubelet.instancesWentDown(ids));
  }

  get folder(): string {
    return this.servers.folder;
  }

  /** Aborts when the sandbox stops. */
  get stopped(): AbortSignal {
    return this.stopping.signal;
  }

  get kubectl(): string {
    return join(this.servers.bin, 'kubectl');
  }

  get controlPlane(): ControlPlane {
    return this.servers.controlPlane;
  }

  get aws(): AwsEmulator {
    return this.servers.aws;
  }

  get temporalAddress(): string {
    return `${LOOPBACK}:${this.servers.temporalSpec.port}`;
  }

  get temporalUi(): string {
    return `http://${LOOPBACK}:${this.servers.temporalSpec.uiPort}`;
  }

  get temporalMetrics(): string {
    return `http://${LOOPBACK}:${this.servers.temporalSpec.metricsPort}/metrics`;
  }

  /** What a process needs in order to use the sandbox and nothing else. */
  get variables(): Record<string, string> {
    return {
      KUBECONFIG: this.controlPlane.kubeconfig(),
      CLUSTER_NAME,
      TEMPORAL_ADDRESS: this.temporalAddress,
      MORTISE_TEMPORAL_UI_URL: this.temporalUi,
      TEMPORAL_CONFIG_FILE: join(this.folder, 'no-temporal-config'),
      ...awsVariables(this.folder, this.aws.url),
    };
  }

  async create(...manifests: Manifest[]): Promise<void> {
    for (const manifest of manifests) await this.api.create(collectionPath(manifest), manifest);
  }

  async installCrds(): Promise<void> {
    for (const kind of KINDS) {
      await this.create(crdOf(kind) as Manifest);
      await until(`${kind.plural} are served`, () =>
        this.api.get(`/apis/${apiVersionOf(kind)}/${kind.plural}`),
      );
    }
  }

  /** Runs a command line as a user at the sandbox would, and resolves to its output. `input` is what they type. */
  async shell(command: string, input = ''): Promise<string> {
    const env = isolated({
      ...this.variables,
      HOME: this.folder,
      PATH: `${shortcutsIn(this.folder)}:${this.servers.bin}:${process.env.PATH ?? ''}`,
    });
    const running = promisify(exec)(command, { env });
    running.child.stdin?.on('error', () => undefined).end(input);
    return (await running).stdout;
  }

  /** An override of `undefined` unsets a variable. */
  spawnMortise(args: string[], overrides: Record<string, string | undefined> = {}): MortiseProcess {
    const logFile = join(this.folder, `mortise-${this.mortises.length + 1}.log`);
    const mortise = new MortiseProcess(
      args,
      isolated({ ...this.variables, ...overrides }),
      logFile,
      this.nodeFlags,
    );
    this.mortises.push(mortise);
    return mortise;
  }

  async killMortises(): Promise<void> {
    await Promise.all(this.mortises.map((mortise) => mortise.kill()));
  }

  async killTemporal({ loseDatabase = false } = {}): Promise<void> {
    await this.servers.temporalServer?.kill();
    const files = loseDatabase ? ['', '-wal', '-shm'].map((suffix) => databaseIn(this.folder) + suffix) : [];
    await Promise.all(files.map((file) => rm(file, { force: true })));
  }

  get isTemporalRunning(): boolean {
    return this.servers.temporalServer?.running ?? false;
  }

  async startTemporal(): Promise<void> {
    if (!this.isTemporalRunning)
      this.servers.temporalServer = await startDevServer(this.servers.temporalSpec);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.killMortises();
    await this.temporal.connection.close();
    this.api.close();
    this.account.close();
    await stopServers(this.servers);
  }
}

async function stopServers({ controlPlane, aws, temporalServer, folder }: Servers): Promise<void> {
  await Promise.all([controlPlane.stop(), aws.stop(), temporalServer?.kill()]);
  await rm(folder, { recursive: true, force: true, maxRetries: 3 });
}
