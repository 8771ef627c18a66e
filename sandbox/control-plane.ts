import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KubeApi } from '../src/clients/kubernetes/api.js';
import { loadKubeConfig } from '../src/clients/kubernetes/config.js';
import { expectOk, Program } from '../src/clients/programs/program.js';
import { THRIFTY_GO } from '../src/workers/dev-server.js';
import { freePort, LOOPBACK } from '../src/workers/ports.js';

const CONTROLLERS =
  'disruption,deployment,replicaset,statefulset,daemonset,job,garbagecollector,podgc,endpointslice,horizontalpodautoscaling,resourcequota,namespace';

const CONTROLLERS_FOR_NODES = 'nodelifecycle,taint-eviction-controller,serviceaccount,root-ca-cert-publisher';

const WITHOUT_NODES = [
  '--endpoint-reconciler-type=none',
  // Nothing here would make service accounts or lift a not-ready taint or a protection finalizer.
  '--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection',
];

/** `admin` may do anything. `limited` may do nothing until it is given a role. */
const USERS = { admin: 'system:masters', limited: 'limited' };
export type User = keyof typeof USERS;

/** A real etcd, kube-apiserver, kube-controller-manager and kube-scheduler. */
export class ControlPlane {
  etcdUrl = '';
  private readonly programs: Program[] = [];
  private apiServer: Program | undefined;
  private apiServerArgs: string[] = [];

  constructor(
    private readonly bin: string,
    private readonly folder: string,
    private readonly go = THRIFTY_GO,
    /** Where real kubelets reach it. With one, it also does what only they need. */
    private readonly addressForNodes?: string,
  ) {}

  private get address(): string {
    return this.addressForNodes ?? LOOPBACK;
  }

  kubeconfig(user: User = 'admin'): string {
    return join(this.folder, `kubeconfig-${user}`);
  }

  connect(): KubeApi {
    return new KubeApi(loadKubeConfig({ KUBECONFIG: this.kubeconfig() }));
  }

  async start(signal?: AbortSignal): Promise<void> {
    this.etcdUrl = await this.startEtcd(signal);
    const port = await freePort();
    const signingKey = join(this.folder, 'service-accounts.key');
    const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
    writeFileSync(signingKey, privateKey.export({ type: 'sec1', format: 'pem' }), { mode: 0o600 });

    this.apiServerArgs = [
      `--etcd-servers=${this.etcdUrl}`,
      `--bind-address=${this.address}`,
      `--advertise-address=${this.address}`,
      `--secure-port=${port}`,
      '--service-cluster-ip-range=10.100.0.0/16',
      `--cert-dir=${this.folder}`,
      `--token-auth-file=${this.writeCredentials(port)}`,
      '--authorization-mode=RBAC',
      // Nobody else uses this server, so it need not spend time on being fair to them.
      '--enable-priority-and-fairness=false',
      '--service-account-issuer=https://kubernetes.default.svc',
      `--service-account-key-file=${signingKey}`,
      `--service-account-signing-key-file=${signingKey}`,
      ...(this.addressForNodes ? ['--kubelet-preferred-address-types=InternalIP'] : WITHOUT_NODES),
    ];
    await this.startApiServer(signal);

    const common = [
      `--kubeconfig=${this.kubeconfig()}`,
      '--secure-port=0',
      '--leader-elect=false',
      '--kube-api-qps=500',
      '--kube-api-burst=1000',
    ];
    // An emulated kubelet can be slow with its heartbeat.
    const forNodes = [
      `--controllers=${CONTROLLERS_FOR_NODES}`,
      '--node-monitor-grace-period=120s',
      `--root-ca-file=${join(this.folder, 'apiserver.crt')}`,
    ];
    this.spawn('kube-controller-manager', [
      ...common,
      `--controllers=${CONTROLLERS}`,
      ...(this.addressForNodes ? forNodes : []),
    ]);
    this.spawn('kube-scheduler', common);
  }

  async startApiServer(signal?: AbortSignal): Promise<void> {
    this.apiServer = this.spawn('kube-apiserver', this.apiServerArgs);
    await this.apiServer.ready(async () => {
      // A new client each time: the certificate that it must trust appears while the server starts.
      const probe = this.connect();
      // `/readyz` answers in plain text, which only a watch takes.
      await Promise.all([
        probe.watch('/readyz', { retryForMs: 0 }),
        probe.get('/api/v1/namespaces/default', { retryForMs: 0 }),
      ]).finally(() => probe.close());
    }, signal);
  }

  /** The flags stay through later restarts. */
  async restartApiServer(...moreFlags: string[]): Promise<void> {
    this.apiServerArgs.push(...moreFlags);
    await this.killApiServer();
    await this.startApiServer();
  }

  async killApiServer(): Promise<void> {
    await this.apiServer?.kill();
  }

  async stop(): Promise<void> {
    await Promise.all(this.programs.map((program) => program.kill()));
  }

  private async startEtcd(signal?: AbortSignal): Promise<string> {
    const clientUrl = `http://${LOOPBACK}:${await freePort()}`;
    const peerUrl = `http://${LOOPBACK}:${await freePort()}`;
    const etcd = this.spawn('etcd', [
      `--data-dir=${join(this.folder, 'etcd')}`,
      `--listen-client-urls=${clientUrl}`,
      `--advertise-client-urls=${clientUrl}`,
      `--listen-peer-urls=${peerUrl}`,
      `--initial-advertise-peer-urls=${peerUrl}`,
      `--initial-cluster=default=${peerUrl}`,
      '--unsafe-no-fsync',
    ]);
    await etcd.ready(() => expectOk(`${clientUrl}/health`), signal);
    return clientUrl;
  }

  /** Writes a kubeconfig for each user, and returns the server's token file. */
  private writeCredentials(port: number): string {
    const cluster = {
      server: `https://${this.address}:${port}`,
      'certificate-authority': join(this.folder, 'apiserver.crt'),
    };
    const lines = (Object.keys(USERS) as User[]).map((user) => {
      const token = randomUUID();
      const kubeconfig = {
        apiVersion: 'v1',
        kind: 'Config',
        clusters: [{ name: 'sandbox', cluster }],
        users: [{ name: user, user: { token } }],
        contexts: [{ name: 'sandbox', context: { cluster: 'sandbox', user } }],
        'current-context': 'sandbox',
      };
      writeFileSync(this.kubeconfig(user), JSON.stringify(kubeconfig, undefined, 2), { mode: 0o600 });
      return [token, user, user, USERS[user]].join();
    });
    const tokenFile = join(this.folder, 'tokens.csv');
    writeFileSync(tokenFile, lines.join('\n'), { mode: 0o600 });
    return tokenFile;
  }

  private spawn(name: string, args: string[]): Program {
    const logFile = join(this.folder, `${name}.log`);
    const program = new Program({
      command: join(this.bin, name),
      args,
      env: { HOME: this.folder, ...this.go },
      logFile,
    });
    this.programs.push(program);
    return program;
  }
}
