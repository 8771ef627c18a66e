import { once } from 'node:events';
import pLimit from 'p-limit';
import { pino } from 'pino';
import { podSpec } from '../sandbox/manifests.js';
import { Informer } from '../src/clients/kubernetes/informer.js';
import { NODES } from '../src/clients/kubernetes/nodes.js';
import { fullBucket } from '../src/clients/token-bucket.js';
import { NO_MINIMUM, Scene, until } from '../test/support/scene.js';
import { meterProcessors } from './processes.js';
import { meterTemporal } from './temporal-work.js';

export const SHUTDOWN_MS = 5000;
const PATIENCE = { timeoutMs: 20 * 60_000 };

/** A sandbox under EC2's documented rate limits, and the gauges to read. */
export class Arena extends Scene {
  worker;
  operator;
  private watched;
  private readonly closing = new AbortController();

  async open(sandbox) {
    await this.prepare(sandbox);
    await this.begin();
    this.aws.instances.shutdownMs = SHUTDOWN_MS;
    this.aws.faults.limit('ec2:DescribeInstances', 100, 20);
    this.aws.faults.limit('ec2:TerminateInstances', 100, 5);
    const instances = fullBucket(1000, 20);
    const when = ({ instanceIds }) => !instances.tryRemoveTokens(instanceIds.length);
    this.aws.faults.inject({ effect: 'throttle', action: 'ec2:TerminateInstances', when });

    this.watched = new Informer(this.api, { ...NODES, keyOf: ({ name }) => name });
    void this.watched.run(pino({ enabled: false }), this.closing.signal);
  }

  close() {
    this.closing.abort();
  }

  async startBoth() {
    await this.startWorker();
    this.operator = await this.startMortise(['operator', NO_MINIMUM]);
  }

  async startWorker() {
    this.worker = await this.startMortise(['worker', NO_MINIMUM]);
  }

  async read({ name }) {
    return this.watched.get(name);
  }

  /** Resolves once they all run. */
  async fill(nodes, podsEach, labels = {}) {
    const { namespace } = this;
    const pods = nodes.flatMap(({ name }) =>
      Array.from({ length: podsEach }, (_, index) => ({
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name: `${name}-${index}`, namespace, labels },
        spec: podSpec({ nodeName: name }),
      })),
    );
    await pLimit(16).map(pods, (pod) => this.sandbox.create(pod));
    await this.podsRun();
  }

  podsRun() {
    const query = { fieldSelector: 'status.phase=Pending', limit: '1' };
    const isDone = async () => (await this.api.get('/api/v1/pods', { query })).items.length === 0;
    return until('every pod runs', isDone, { ...PATIENCE, everyMs: 500 });
  }

  async allAre(nodes, predicate) {
    const signal = AbortSignal.timeout(PATIENCE.timeoutMs);
    for (const { name } of nodes)
      while (!predicate(this.watched.get(name))) await once(this.watched, 'change', { signal });
  }

  /** Has a contender end the nodes, and says what that took. */
  async race(contender, nodes) {
    const podsScanned = () =>
      this.apiCounter('apiserver_storage_list_fetched_objects_total', /resource="pods"/);
    const [calls, refused, scanned] = [
      this.awsCalls().length,
      await this.refusedEvictions(),
      await podsScanned(),
    ];
    const stopTemporalMeter = await meterTemporal(this.sandbox);
    const stopMeter = meterProcessors({ [this.worker?.pid]: 'worker', [this.operator?.pid]: 'operator' });
    const startedAtMs = Date.now();
    await contender.end(nodes);
    return {
      seconds: (Date.now() - startedAtMs) / 1000,
      processorSeconds: stopMeter(),
      temporalWork: await stopTemporalMeter(),
      callsEach: (this.awsCalls().length - calls) / nodes.length,
      refused: (await this.refusedEvictions()) - refused,
      podsScannedEach: ((await podsScanned()) - scanned) / nodes.length,
    };
  }
}
