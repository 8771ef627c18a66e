// Every Kubernetes request of a termination against every way that it can fail. Each kind of failure has a node of its own.
import assert from 'node:assert/strict';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { throttled } from '../support/api-proxy.js';
import { NO_MINIMUM, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { isEviction, setsAnnotation } from '../support/webhook.js';

const CODES = [400, 401, 403, 404, 409, 422, 429, 500, 503];

/** The writes of each way of leaving, in their order, and how to pick each out at the webhook. */
const DEPARTURES = [
  {
    writes: {
      'the cordon': setsAnnotation('mortise.sh/cordoned-at'),
      'an eviction': isEviction,
      'the note that it is drained': setsAnnotation('mortise.sh/drained-at'),
      'the removal of the finalizer': ({ kind, object }) =>
        kind.kind === 'Node' && object && !object.metadata.finalizers,
    },
  },
  {
    isRetired: true,
    annotations: { 'mortise.sh/deadline': '2020-01-01T00:00:00Z' },
    writes: {
      'a deletion for the deadline': ({ kind, operation }) => kind.kind === 'Pod' && operation === 'DELETE',
      "a retirement's deletion of the Node": ({ kind, operation }) =>
        kind.kind === 'Node' && operation === 'DELETE',
    },
  },
];

const WRITES_TO_PODS = ['an eviction', 'a deletion for the deadline'];

const READS = {
  'the read of the Node':
    (node) =>
    ({ method, path }) =>
      method === 'GET' && path === `/api/v1/nodes/${node.name}`,
  'the last list of its pods':
    (node) =>
    ({ query }) =>
      query.get('fieldSelector') === `spec.nodeName=${node.name}`,
};

const failure = (status, message) => ({
  status,
  body: JSON.stringify({ kind: 'Status', code: status, message }),
});
const READ_FAILURES = [
  [failure(403, 'not for you'), /not for you/],
  [failure(500, 'etcd is down'), /etcd is down/],
  [{ status: 404, body: '<h1>No route</h1>' }, /HTTP 404/],
  [throttled(60), /HTTP 429/],
  [{ status: 200, body: '<h1>Please log in</h1>' }, /not JSON/],
  [{ status: 200, body: '{}' }, /is not a (node|list)/],
  ['reset', /socket hang up/],
];

slowDescribe('a request that fails', () => {
  const scene = useScene();
  let proxy;
  beforeEach(async () => {
    proxy = await scene.apiProxy();
    await scene.startMortise(['run', NO_MINIMUM, '--max-retiring=unlimited'], {
      KUBECONFIG: proxy.kubeconfig,
    });
  });

  for (const { writes, annotations, isRetired } of DEPARTURES) {
    it(`is quoted in a blocker, stops no other node and is retried, when a webhook refuses with any code ${Object.keys(writes).join(', then ')}`, async () => {
      async function nodesWithPods(count) {
        const added = await scene.nodes(count, { annotations });
        await Promise.all(added.map((node) => scene.pod(node, node.name)));
        return added;
      }
      const leave = (node) =>
        isRetired ? scene.annotate(node, { 'mortise.sh/retire': '' }) : scene.delete(node);
      const nodes = await nodesWithPods(CODES.length);
      const refused = new Map(Object.entries(writes));
      await scene.webhook((asked) => {
        const code = CODES[nodes.findIndex(({ name }) => name === asked.name)];
        const [write] = [...refused].find(([, matches]) => code && matches(asked)) ?? [];
        // The details are what the API server itself gives for an object that is gone or has changed.
        return write && { code, message: `policy ${code} on ${write}`, details: { name: asked.name } };
      });
      for (const node of nodes) await leave(node);

      for (const write of Object.keys(writes)) {
        for (const [index, node] of nodes.entries())
          await scene.blockerQuoting(node, RegExp(`denied the request: policy ${CODES[index]} on ${write}`));
        const [bystander] = await nodesWithPods(1);
        await leave(bystander);
        await scene.terminated(bystander);
        if (WRITES_TO_PODS.includes(write)) for (const node of nodes) await scene.assertSpared(node);
        refused.delete(write);
      }
      for (const node of nodes) await scene.terminated(node);
    });
  }

  for (const [request, matcherOf] of Object.entries(READS)) {
    it(`is quoted in a blocker and retried, whatever is answered to ${request}`, async () => {
      const nodes = await scene.nodes(READ_FAILURES.length);
      const lift = proxy.answer(
        (asked) => READ_FAILURES[nodes.findIndex((node) => matcherOf(node)(asked))]?.[0],
      );
      await scene.delete(...nodes);

      for (const [index, node] of nodes.entries()) {
        await scene.blockerQuoting(node, READ_FAILURES[index][1]);
        await scene.assertSpared(node);
      }
      lift();
      for (const node of nodes) await scene.terminated(node);
    });
  }

  it("does not depend on the Node's condition, and still notices that its PDB has opened", async () => {
    const node = await scene.node();
    const open = await scene.guardedPod(node, 'guarded');
    await scene.webhook(({ subResource }) =>
      subResource === 'status' ? { code: 403, message: 'no' } : undefined,
    );
    await scene.delete(node);

    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await open();
    await scene.terminated(node);
  });

  it('names a write that is accepted and has no effect', async () => {
    const node = await scene.node();
    const unchanged = () => ({ status: 200, body: JSON.stringify(stored) });
    await scene.annotate(node, { 'mortise.sh/hold': '' });
    await scene.delete(node);
    await scene.blockedBy(node, 'Held');
    const stored = await scene.api.get(nodePath(node.name));
    const lift = proxy.answer(({ body }) => body.includes('drained-at') && unchanged());

    await scene.annotate(node, { 'mortise.sh/hold': null });
    await scene.blockerQuoting(node, /with no effect/);
    lift();
    await scene.terminated(node);
  });

  it('has why quote a webhook that refuses every write to the Node, and not say that no worker runs', async () => {
    const node = await scene.node();
    await scene.webhook(({ kind }) =>
      kind.kind === 'Node' ? { code: 409, message: 'change freeze' } : undefined,
    );
    await scene.delete(node);

    assert.match((await scene.explained(node.name, 'KubernetesDenied')).message, /change freeze/);
    assert.doesNotMatch(await scene.ok('why', node.name), /NotStarted|no worker/i);
  });
});
