import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import pLimit from 'p-limit';
import { expectOk, Program } from '../../src/clients/programs/program.js';
import { freePort, LOOPBACK } from '../../src/workers/ports.js';
import { LifecycleHooks } from './auto-scaling/hooks.js';
import { GroupMachines } from './auto-scaling/machines.js';
import { AutoScaling } from './auto-scaling/service.js';
import { Faults } from './faults.js';
import { InstanceStatuses } from './instance-statuses.js';
import { NodeGroups } from './node-groups.js';
import {
  accessEntryLayer,
  Catalog,
  DrainingTargets,
  ImageDetails,
  LongPolls,
  pagingLayer,
  profileFilterLayer,
  publicParameterLayer,
  stopProtection,
} from './repairs.js';
import { Account, NODE_ROLE, SETUP_KEY } from './shared/account.js';
import { type Call, type Handler, type Layer, parseCall, type Reply } from './shared/call.js';
import { awsVariables } from './shared/environment.js';
import { Fleets } from './shared/fleets.js';
import { InstanceStates } from './shared/instance-states.js';

interface LoggedCall {
  atMs: number;
  action: string;
  instanceIds: string[];
  profile?: string;
  token?: string;
  hook?: string;
  targetGroup?: string;
  /** `ok`, `lost` or the error code. */
  outcome: string;
}

/** moto, behind a thin layer that supplies what it lacks. */
export class AwsEmulator {
  readonly faults = new Faults();
  readonly instances = new InstanceStates();
  readonly images = new ImageDetails();
  readonly fleets = new Fleets(this.instances);
  readonly hooks = new LifecycleHooks();
  readonly targets = new DrainingTargets();
  readonly catalog = new Catalog();
  readonly statuses = new InstanceStatuses();
  readonly accessEntries = [`arn:aws:iam::123456789012:role/${NODE_ROLE}`];
  readonly calls: LoggedCall[] = [];
  /** Sees the calls that get past the faults, and so take effect. */
  witness: Layer = (call, next) => next(call);
  url = '';
  /** These exist once the emulator has started, since they call EC2 through the emulator itself. */
  autoScaling!: AutoScaling;
  nodeGroups!: NodeGroups;
  private readonly stopping = new AbortController();
  private moto: Program | undefined;
  private readonly longPolls = new LongPolls();
  private readonly stopProtectionLayer = stopProtection();
  private motoUrl = '';
  /** moto serves from threads but does not lock its state. */
  private readonly oneAtATime = pLimit(1);
  private readonly server = createServer((request, response) => {
    this.serve(request, response).catch(() => response.destroy());
  });

  constructor(
    private readonly bin: string,
    private readonly folder: string,
  ) {}

  async start(signal?: AbortSignal): Promise<void> {
    this.motoUrl = `http://${LOOPBACK}:${await freePort()}`;
    this.moto = await startMoto(this.bin, this.folder, this.motoUrl, signal);
    this.server.keepAliveTimeout = 0;
    await once(this.server.listen(0, LOOPBACK), 'listening');
    this.url = `http://${LOOPBACK}:${(this.server.address() as AddressInfo).port}`;

    const account = new Account(this.url);
    this.autoScaling = new AutoScaling(new GroupMachines(account, this.instances), this.hooks);
    this.nodeGroups = new NodeGroups(this.autoScaling, account);
    void this.autoScaling.run(this.stopping.signal);
  }

  /** Empties the account. */
  async reset(): Promise<void> {
    await this.autoScaling.reset();
    this.nodeGroups.reset();
    await this.oneAtATime(() => fetch(`${this.motoUrl}/moto-api/reset`, { method: 'POST' }));
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    this.server.close();
    this.server.closeAllConnections();
    await this.moto?.kill();
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const call = parseCall(request, await text(request));
    const troubles =
      call.accessKey === SETUP_KEY
        ? []
        : [this.logLayer, this.faults.layer, this.witness, this.instances.staleLayer];
    const repairs = [
      pagingLayer,
      profileFilterLayer,
      publicParameterLayer,
      this.catalog.layer,
      accessEntryLayer(this.accessEntries),
      this.statuses.layer,
      this.fleets.layer,
      this.images.layer,
      this.longPolls.layer,
      this.targets.layer,
      this.autoScaling.layer,
      this.nodeGroups.layer,
      this.stopProtectionLayer,
      this.instances.stateFilterLayer,
      this.instances.shutdownLayer,
    ];
    const handler = [...troubles, ...repairs].reduceRight<Handler>(
      (next, layer) => (passed) => layer(passed, next),
      (passed) => this.oneAtATime(() => this.askMoto(passed)),
    );
    const reply = await handler(call);
    if (reply === 'lost') return void response.destroy();
    if (reply.errorType) response.setHeader('x-amzn-errortype', reply.errorType);
    response.writeHead(reply.status, { 'content-type': reply.contentType ?? 'text/xml' }).end(reply.body);
  }

  private async askMoto({ action, path, headers, body }: Call): Promise<Reply> {
    const passed = ['authorization', 'content-type', 'x-amz-target'].filter((name) => name in headers);
    const response = await fetch(this.motoUrl + path, {
      method: action === 'eks:DeleteCluster' ? 'DELETE' : body ? 'POST' : 'GET',
      headers: passed.map((name) => [name, String(headers[name])]),
      body: body || undefined,
    });
    return {
      status: response.status,
      body: await response.text(),
      contentType: response.headers.get('content-type') ?? undefined,
      errorType: response.headers.get('x-amzn-errortype') ?? undefined,
    };
  }

  private readonly logLayer: Layer = async (call, next) => {
    const entry = {
      atMs: Date.now(),
      action: call.action,
      instanceIds: call.instanceIds,
      profile: call.params.get('InstanceProfileName') ?? undefined,
      token: call.params.get('ClientToken') ?? undefined,
      hook: call.params.get('LifecycleHookName') ?? undefined,
      targetGroup: call.params.get('TargetGroupArn') ?? undefined,
      outcome: 'pending',
    };
    this.calls.push(entry);
    const reply = await next(call);
    if (reply === 'lost') entry.outcome = reply;
    else
      entry.outcome =
        reply.status < 300 ? 'ok' : (/(?:<Code>|"__type": ?")([\w.]+)/.exec(reply.body)?.[1] ?? 'error');
    appendFileSync(join(this.folder, 'aws-calls.log'), `${JSON.stringify(entry)}\n`);
    return reply;
  };
}

/**
 * To read one resource's tags, moto scans those of every resource. A filter by tag then takes seconds once a
 * thousand instances have lived, and the calls behind it time out. This shows the scan only that resource.
 */
const SERVER = `
from types import SimpleNamespace
from moto.ec2.models.core import TaggedEC2Resource
from moto.ec2.models.tags import TagBackend
from moto.server import main

def own_tags(resource):
    tags = resource.ec2_backend.tags.get(resource.id, {})
    return TagBackend.describe_tags(SimpleNamespace(tags={resource.id: tags}))

TaggedEC2Resource.get_tags = own_tags
main()
`;

function startMoto(bin: string, folder: string, url: string, signal?: AbortSignal): Promise<Program> {
  const moto = new Program({
    command: join(bin, 'python'),
    args: ['-I', '-c', SERVER, '--host', LOOPBACK, '--port', new URL(url).port],
    env: { HOME: folder, PATH: bin, ...awsVariables(folder, url), MOTO_EC2_LOAD_DEFAULT_AMIS: 'false' },
    logFile: join(folder, 'moto.log'),
  });
  return moto.ready(() => expectOk(`${url}/moto-api/`), signal);
}
