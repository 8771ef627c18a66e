import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { createInterface } from 'node:readline';
import { until } from '../../sandbox/until.js';

/** By etcd's prefix. */
const KINDS = {
  minions: 'Node',
  pods: 'Pod',
  deployments: 'Deployment',
  'karpenter.sh/nodeclaims': 'NodeClaim',
  'karpenter.sh/nodepools': 'NodePool',
  'mortise.sh/noderollouts': 'NodeRollout',
  'karpenter.k8s.aws/ec2nodeclasses': 'EC2NodeClass',
};

const base64 = (text) => Buffer.from(text).toString('base64');
const decoded = (text) => Buffer.from(text, 'base64').toString();

/**
 * Every version of every object of those kinds, in order. It watches etcd itself, because a watch through an
 * API server that restarts has gaps. The server must store JSON.
 */
export class Storage {
  /** `object` is the last version where `gone` is set. */
  readonly changes = [];
  private readonly objects = new Map(Object.values(KINDS).map((kind) => [kind, new Map()]));
  private seenRevision = 0;
  private watching;

  constructor(private readonly etcdUrl) {}

  async follow() {
    this.seenRevision = await this.revision();
    const range = { key: base64('/registry/'), range_end: base64('/registry0') };
    this.watching = request(`${this.etcdUrl}/v3/watch`, { method: 'POST' });
    this.watching.end(
      JSON.stringify({ create_request: { ...range, start_revision: this.seenRevision + 1 } }),
    );
    const [input] = await once(this.watching, 'response');
    createInterface({ input })
      .on('error', () => 'caughtUp fails from here on')
      .on('line', (line) => JSON.parse(line).result?.events?.forEach((event) => this.take(event)));
  }

  close() {
    this.watching.destroy();
  }

  /** Orders whatever happens now among the changes. */
  async revision() {
    const body = JSON.stringify({ key: base64('none') });
    const response = await fetch(`${this.etcdUrl}/v3/kv/range`, { method: 'POST', body });
    assert.ok(response.ok);
    return Number((await response.json()).header.revision);
  }

  async caughtUp() {
    const revision = await this.revision();
    await until("etcd's watch has caught up", () => this.seenRevision >= revision);
  }

  /** A pod's or a Deployment's key is `<namespace>/<name>`. */
  get(kind, key) {
    return this.objects.get(kind).get(key);
  }

  all(kind) {
    return [...this.objects.get(kind).values()];
  }

  private take({ type, kv }) {
    const revision = (this.seenRevision = Number(kv.mod_revision));
    const path = decoded(kv.key).replace('/registry/', '');
    const prefix = Object.keys(KINDS).find((candidate) => path.startsWith(`${candidate}/`));
    if (!prefix) return;
    const [kind, key, gone] = [KINDS[prefix], path.slice(prefix.length + 1), type === 'DELETE'];
    const object = gone ? this.get(kind, key) : JSON.parse(decoded(kv.value));
    if (!object) return;
    object.metadata = { ...object.metadata, resourceVersion: String(revision), managedFields: undefined };
    if (gone) this.objects.get(kind).delete(key);
    else this.objects.get(kind).set(key, object);
    this.changes.push({ revision, seenAtMs: Date.now(), kind, key, object, gone });
  }
}
