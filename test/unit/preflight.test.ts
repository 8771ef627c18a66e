// The pre-flight as a worker runs it. Its findings are tried against a real cluster in test/preflight.
import assert from 'node:assert/strict';
import { runYielding } from '../../src/activities/rollout/yielding.js';
import { preflight, preflightInSlices } from '../../src/domain/preflight/preflight.js';
import { isScratch } from '../../src/domain/preflight/scratch.js';
import { aPod, NOW } from '../support/facts.js';
import { aHost, largeCluster, preflightFactsOf, replicasOf } from '../support/large-cluster.js';

const [ZONE, HOST] = ['topology.kubernetes.io/zone', 'kubernetes.io/hostname'];
const OPTIONS = { isReplaced: () => true, nowMs: NOW };

describe("a worker's pre-flight", () => {
  const facts = largeCluster(100);
  const slices = () => preflightInSlices(facts, facts.placement.nodes, OPTIONS);

  it('lets other work run at least once for each pod that it moves, and finds what it would in one go', async () => {
    let turns = 0;
    let next;
    const count = () => (next = setImmediate(() => (turns++, count())));
    count();
    const result = await runYielding(slices(), new AbortController().signal, 0).finally(() =>
      clearImmediate(next),
    );
    assert.ok(turns >= facts.placement.pods.length, `${turns} turns`);
    assert.deepEqual(result, preflight(facts, facts.placement.nodes, OPTIONS));
  });

  it('stops when its activity is cancelled', async () => {
    const cancellation = new AbortController();
    setImmediate(() => cancellation.abort(new Error('Cancelled.')));
    await assert.rejects(runYielding(slices(), cancellation.signal, 0), /Cancelled/);
  });
});

describe('the pods for which a rollout is refused', () => {
  const nodes = ['a', 'b'].map((name) => aHost(name, { [ZONE]: 'one' }));
  const term = (app, topologyKey) => ({ labelSelector: { matchLabels: { app } }, topologyKey });
  const sixSpread = (more) =>
    replicasOf('web', [...'aaabbb'], {
      topologySpreadConstraints: [
        { ...term('web', HOST), maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule', ...more },
      ],
    });
  function refusalsOf(pods, { autoscaler, isReplaced = true } = {}) {
    const facts = preflightFactsOf(nodes, pods);
    const placement = { ...facts.placement, autoscaler };
    const drained = isReplaced ? nodes : nodes.slice(0, 1);
    return preflight({ ...facts, placement }, drained, { ...OPTIONS, isReplaced: () => isReplaced }).refusals;
  }

  it('are those whose spread counts the drained Node, with one finding for the workload', () => {
    const refusals = refusalsOf(sixSpread());
    assert.deepEqual(
      refusals.map(({ kind, owner, clearsByItself }) => [kind, owner, clearsByItself]),
      [['PendingDuringDrain', 'Deployment/web', false]],
    );
    assert.match(refusals[0].message, /keeps the drained Node.*stay Pending.*nodeTaintsPolicy: Honor/);
  });

  it('do not include one whose spread honors taints', () =>
    assert.deepEqual(refusalsOf(sixSpread({ nodeTaintsPolicy: 'Honor' })), []));

  it('do not include one for which an autoscaler may add a node', () =>
    assert.deepEqual(refusalsOf(sixSpread(), { autoscaler: 'Karpenter' }), []));

  it('include one that is kept off by a pod that stays on the Node, and not by one that is evicted', () => {
    const shy = replicasOf('shy', ['a'], {
      affinity: {
        podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term('other', ZONE)] },
      },
    });
    const beside = (fields) =>
      refusalsOf([...shy, aPod({ ...replicasOf('other', ['a'])[0], ...fields })], { isReplaced: false });
    assert.match(beside({ isDaemon: true })[0].message, /a preference/);
    assert.deepEqual(beside({ controller: undefined }), []);
  });
});

describe('an emptyDir', () => {
  const at = (path, more = {}) => [{ path, isReadOnly: false, isOfInitContainer: false, ...more }];
  for (const [name, mounts, expected] of [
    ['tmp', at('/tmp'), true],
    ['volume-1', at('/var/cache/nginx'), true],
    ['istio-data', at('/var/lib/istio/data'), true],
    ['assets', [...at('/out', { isOfInitContainer: true }), ...at('/srv', { isReadOnly: true })], true],
    ['data', at('/tmp/render'), true],
    ['data', at('/home/app'), false],
    ['prometheus-k8s-db', at('/prometheus'), false],
    ['invoices', at('/srv/invoices'), false],
    ['templates', at('/srv/runbooks'), false],
  ])
    it(`named ${name} at ${mounts[0].path} ${expected ? 'is scratch' : 'may hold data'}`, () =>
      assert.equal(isScratch({ name, mounts }), expected));
});
