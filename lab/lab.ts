import { createServer, type Server } from 'node:http';
import { connect, createServer as createTcpServer, type Server as TcpServer } from 'node:net';
import { pipeline } from 'node:stream';
import { DeleteAutoScalingGroupCommand } from '@aws-sdk/client-auto-scaling';
import * as z from 'zod';
import { awsVariables, REGION } from '../sandbox/aws/shared/environment.js';
import { NodeGroup } from '../sandbox/node-group.js';
import { Sandbox } from '../sandbox/sandbox.js';
import { until } from '../sandbox/until.js';
import { parsePod } from '../src/clients/kubernetes/pods.js';
import { isLive, type Pod } from '../src/domain/kubernetes/objects.js';
import type { Labels } from '../src/domain/primitives/label-selectors.js';
import { MINUTE_MS, SECOND_MS } from '../src/domain/primitives/time.js';
import { type Fault, Guests } from './guests.js';
import { IMAGES } from './images.js';
import { type App, appManifests, dnsManifests } from './manifests.js';
import { createBridge, HOST, REGISTRY_PORT } from './network.js';

export const PATIENCE = { timeoutMs: 10 * MINUTE_MS, everyMs: SECOND_MS };
export const PROBE_NAMESPACE = 'mortise';
/** A guest needs this much to run the chart's pod. */
export const MEMORY_FOR_MORTISE_MIB = 4096;

const RELAY_PORT = 4566;

const serviceSchema = z.object({ spec: z.object({ ports: z.tuple([z.object({ nodePort: z.number() })]) }) });

/** A sandbox whose instances are guests with a real kubelet. One node, which is never replaced, runs the DNS server. */
export class Lab {
  readonly guests: Guests;
  private readonly registry: Server;
  /** The emulator of AWS listens on loopback, and this lets the guests reach it. */
  private readonly relay: TcpServer;
  /** The address of the node that is never replaced. Requests enter there, as from a load balancer. */
  private entrance = '';

  static async start(disk: string, memoryMiB?: number): Promise<Lab> {
    createBridge();
    const lab = new Lab(
      await Sandbox.start({ report: console.error, addressForNodes: HOST }),
      disk,
      memoryMiB,
    );
    const [node] = await (await lab.addGroup('system', 1, {})).nodes();
    lab.entrance = node?.addresses[0] ?? '';
    const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
    const namespace = { apiVersion: 'v1', kind: 'Namespace', metadata: { name: PROBE_NAMESPACE, labels } };
    await lab.sandbox.create(namespace, ...dnsManifests('system'));
    await lab.awaitPods('kube-system', 1);
    return lab;
  }

  private constructor(
    readonly sandbox: Sandbox,
    disk: string,
    memoryMiB?: number,
  ) {
    this.guests = new Guests(sandbox, disk, memoryMiB);
    this.registry = createServer((_request, response) => response.writeHead(403).end()).listen(
      REGISTRY_PORT,
      HOST,
    );
    const { port, hostname } = new URL(sandbox.variables.AWS_ENDPOINT_URL ?? '');
    this.relay = createTcpServer((socket) =>
      pipeline(socket, connect(Number(port), hostname), socket, () => undefined),
    ).listen(RELAY_PORT, HOST);
  }

  /** With these, the chart's pod runs the lab's image, and reaches the emulator in place of AWS. */
  get chartValues(): object {
    const [, repository, tag] = /(.*):(.*)/.exec(IMAGES.mortise) ?? [];
    const variables = awsVariables('/nowhere', `http://${HOST}:${RELAY_PORT}`);
    const extraEnv = Object.entries(variables).map(([name, value]) => ({ name, value }));
    return { image: { repository, tag }, extraEnv };
  }

  async startMortise(): Promise<void> {
    const probe = [`--probe-image=${IMAGES.tools}`, `--probe-namespace=${PROBE_NAMESPACE}`];
    await this.sandbox.spawnMortise(['run', ...probe]).started();
  }

  /** Resolves once its nodes are Ready. Unless `labels` is given, they opt in. */
  async addGroup(name: string, size: number, labels?: Labels): Promise<NodeGroup> {
    const settings = { size, labels, MaxSize: size + 1, AvailabilityZones: [`${REGION}a`] };
    const group = await NodeGroup.create(this.sandbox, name, settings);
    const areReady = async (): Promise<boolean> =>
      (await group.nodes()).filter(({ ready, taints }) => ready && taints.length === 0).length === size;
    await until(`the nodes of ${name} are Ready`, areReady, PATIENCE);
    return group;
  }

  async publish(group: NodeGroup, fault?: Fault): Promise<void> {
    const imageId = await group.publish();
    if (fault) this.guests.faults.set(imageId, fault);
  }

  /** Runs the apps in a namespace that is named after the group, and resolves to the URL of each. */
  async deploy({ name: group }: NodeGroup, apps: readonly App[]): Promise<string[]> {
    const { sandbox } = this;
    await sandbox.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: group } });
    await sandbox.create(...apps.flatMap((app) => appManifests(app, group, group)));
    await this.awaitPods(
      group,
      apps.reduce((sum, { replicas }) => sum + replicas, 0),
    );
    const services = apps.map(({ name }) => sandbox.api.get(`/api/v1/namespaces/${group}/services/${name}`));
    return (await Promise.all(services)).map(
      (raw) => `http://${this.entrance}:${serviceSchema.parse(raw).spec.ports[0].nodePort}/`,
    );
  }

  async podsIn(namespace: string): Promise<Pod[]> {
    return (await this.sandbox.api.list(`/api/v1/namespaces/${namespace}/pods`, parsePod)).items;
  }

  /** Resolves once the namespace has just so many pods, and all are Ready. */
  async awaitPods(namespace: string, count: number): Promise<void> {
    const areReady = async (): Promise<boolean> => {
      const pods = await this.podsIn(namespace);
      return pods.length === count && pods.every((pod) => pod.ready && isLive(pod));
    };
    await until(`${count} pods of ${namespace} are Ready`, areReady, PATIENCE);
  }

  async remove(group: NodeGroup): Promise<void> {
    await this.sandbox.shell(`kubectl delete namespace ${group.name} --wait=false --ignore-not-found`);
    await group.client.send(
      new DeleteAutoScalingGroupCommand({ AutoScalingGroupName: group.name, ForceDelete: true }),
    );
    await until(
      `the nodes of ${group.name} are gone`,
      async () => (await group.nodes()).length === 0,
      PATIENCE,
    );
  }

  async stop(): Promise<void> {
    this.registry.close();
    this.relay.close();
    await this.guests.stop();
    await this.sandbox.stop();
  }
}
