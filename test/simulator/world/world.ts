// The truth of one simulated cluster and its AWS account. Nothing in this folder imports from src.
import { randomOf } from '../random.js';
import { addWorkload, reconcileWorkloads } from './controllers.js';
import { addGroup, reconcileGroup } from './groups.js';
import { onNodeChange } from './machines.js';
import { runAutoscaler } from './neighbours.js';
import { Objects } from './objects.js';
import { addPool, reconcileClaims } from './pools.js';
import { schedulePods } from './scheduler.js';
import { Timeline } from './timeline.js';

export class World {
  readonly timeline = new Timeline();
  readonly random;
  /** Auto Scaling groups and NodePools, by name. */
  readonly groups = new Map();
  /** Every instance that there has been. */
  readonly machines = [];
  readonly workloads = [];
  readonly nodes = new Objects(this, (name, after) => onNodeChange(this, name, after));
  readonly claims = new Objects(this);
  readonly pools = new Objects(this);
  readonly classes = new Objects(this);
  readonly configMaps = new Objects(this);
  readonly policies = new Objects(this);
  /** When each image was made, by its id. */
  readonly imageDates = new Map();
  /** What the watches have yet to deliver. */
  readonly changedPods = new Set();
  readonly changedWorkloads = new Set();
  /** It rises with every change, and serves as the resourceVersion. */
  version = 0;
  /** When a pod was last evicted, or a machine last came or went. */
  progressAtMs = this.nowMs;
  isTemporalDown = false;
  /** While watches are behind, each machine's Node as the scheduler last saw it. */
  staleNodes = undefined;
  podCount = 0;
  /** Called with what has happened and to whom, by the checker and by the scenario's events. */
  readonly listeners = [];
  private reconciledVersion = 0;

  /** `story` is given only if the story is to be told. */
  constructor(
    readonly scenario,
    readonly story = undefined,
  ) {
    this.random = randomOf(scenario.seed + 1);
    for (const group of scenario.groups) (group.isPool ? addPool : addGroup)(this, group);
    if (scenario.hasAutoscaler) runAutoscaler(this);
    for (const workload of scenario.workloads) addWorkload(this, workload, { isRunning: true });
  }

  get nowMs() {
    return this.timeline.nowMs;
  }

  touch() {
    return ++this.version;
  }

  after(seconds, action) {
    this.timeline.after(seconds, action);
  }

  tell(text) {
    const isRepeat = text.startsWith('Event') && this.story?.some((line) => line.text === text);
    if (!isRepeat) this.story?.push({ atMs: this.nowMs, text });
  }

  announce(what, subject = undefined, more = undefined) {
    if (what !== 'readiness') this.progressAtMs = this.nowMs;
    for (const listener of this.listeners) listener(what, subject, more);
  }

  workload(name) {
    return this.workloads.find((workload) => workload.name === name);
  }

  /** The machines that have a Node. */
  get registered() {
    return this.machines.filter(({ node }) => node);
  }

  /** Lets the controllers and the scheduler catch up. */
  reconcile() {
    while (this.reconciledVersion !== this.version) {
      this.reconciledVersion = this.version;
      for (const group of this.groups.values()) if (!group.isPool) reconcileGroup(this, group);
      reconcileClaims(this);
      reconcileWorkloads(this);
      schedulePods(this);
    }
  }
}
