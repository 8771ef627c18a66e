import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { Client, Connection } from '@temporalio/client';
import { serviceManifest } from '../../sandbox/manifests.js';
import { OUR_CRDS } from '../support/class-scene.js';
import { sharedSandbox, startSandbox } from '../support/hooks.js';
import { PoolScene } from '../support/pool-scene.js';
import { removeRollouts } from '../support/rollout-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { describeReplacements } from './replacement-checks.js';
import { LONG_WAIT, startEndpoints } from './replacements.js';
import {
  FLAGS,
  NAMESPACE,
  parseSnapshot,
  restoreAws,
  restoreKubernetes,
  withRollouts,
  workflowIdsOf,
} from './snapshot.js';
import { commandInThread, outputLines, rolloutOutputLines, shapeLines, temporalLines } from './surface.js';
import { assertStillOffered, fixtureUrl, hasReplacements, readFixture, VERSIONS } from './versions.js';

const PODS = `/api/v1/namespaces/${NAMESPACE}/pods`;
const ATTACHMENTS = '/apis/storage.k8s.io/v1/volumeattachments';
const idOf = (providerID) => providerID.split('/').at(-1);
const typesOf = ({ conditions }) => conditions.map(({ type }) => type);
const without = (list, others) => list.filter((item) => !others.includes(item));

/** A sandbox that holds what a release left behind. `useScene` would empty it after the first test. */
class UpgradeScene extends PoolScene {
  snapshot;
  temporal!: Client;
  temporalAddress;
  endpoints;
  toMoto;
  finishShutdown;
  private resetClusterUid;

  async restore(sandbox, version) {
    if (hasReplacements(version)) this.crds = withRollouts(OUR_CRDS);
    await this.prepare(sandbox);
    await this.begin();
    if (hasReplacements(version)) this.endpoints = await startEndpoints(this);
    this.namespace = NAMESPACE;
    this.snapshot = parseSnapshot(readFixture(version, 'snapshot.json'));
    this.toMoto = await restoreAws(this, this.snapshot);
    const dying = this.toMoto(this.snapshot.instances.find(({ state }) => state === 'shutting-down').id);
    this.finishShutdown = this.aws.instances.holdShutdown(dying);
    await this.terminateExternally(dying);
    this.resetClusterUid = await restoreKubernetes(this, this.snapshot);
    // The release queued its critical pod behind a PDB, which was a fault. This pod still waits, and so fills `queued`.
    await this.pod({ name: 'blocked' }, 'last', { tolerations: [{ operator: 'Exists' }] });
  }

  async leave() {
    await this.stopMortises();
    await this.api.delete(ATTACHMENTS);
    if (this.endpoints) await removeRollouts(this);
    await this.end();
    await this.resetClusterUid?.();
    this.aws.witness = (call, next) => next(call);
    await super.leave();
  }

  get flags() {
    return [...FLAGS, ...(this.endpoints?.flags ?? [])];
  }

  /** Gives the objects of a kind as the release left them. */
  left(kind, name?) {
    return Object.values(this.snapshot.objects).filter(
      (object) => object.kind === kind && (name ?? object.metadata.name) === object.metadata.name,
    );
  }

  machine(name) {
    // A group's Node is named after its instance, and may have joined since.
    const [node] = this.left('Node', name);
    return { name, instanceId: node ? idOf(node.spec.providerID) : name };
  }

  launchTokens() {
    return this.awsCalls('ec2:CreateFleet').map(({ token }) => token);
  }

  openBudget(name) {
    return this.api.patch(this.budgetPath(name), 'merge', { spec: { minAvailable: 0 } });
  }

  endSoak(pool) {
    const metadata = { annotations: { 'mortise.sh/soak': '0s' } };
    return this.api.patch(`/apis/karpenter.sh/v1/nodepools/${pool}`, 'merge', { metadata });
  }

  async assertRunning(name) {
    assert.ok((await this.read({ name })).finalizers.length > 0, `${name} has a finalizer`);
    assert.equal(await this.stateOf({ instanceId: this.toMoto(this.machine(name).instanceId) }), 'running');
  }

  async assertEnds(name, terminateCalls = 1) {
    const machine = this.machine(name);
    await until(`${name} is gone`, async () => !(await this.read(machine)), LONG_WAIT);
    assert.equal(await this.stateOf({ instanceId: this.toMoto(machine.instanceId) }), 'terminated');
    const throughGroup = this.awsCalls('autoscaling:TerminateInstanceInAutoScalingGroup', machine);
    // `mortise doctor` checks its permission with a dry run on one of the instances.
    const calls = [...this.terminateCalls(machine), ...throughGroup].filter(
      ({ outcome }) => outcome !== 'DryRunOperation',
    );
    assert.equal(calls.length, terminateCalls, `${name} had the calls ${JSON.stringify(calls)}`);
  }
}

/** These hold whether or not Temporal remembers the release's runs. */
function itCarriesOn(scene: UpgradeScene) {
  it('terminates a drained Node once, and not again if its instance is shutting down', async () => {
    await scene.assertEnds('terminating');
    assert.ok(await scene.read({ name: 'shutting-down' }));
    scene.finishShutdown();
    await scene.assertEnds('shutting-down', 0);
  });

  it('keeps each Node waiting for what it waited for, and then ends it', async () => {
    const claimed = scene.left('NodeClaim', 'deleted')[0].status.nodeName;
    const waiting = ['blocked', 'held', 'retiring', 'detaching', claimed];
    for (const name of waiting) await scene.assertRunning(name);
    for (const name of ['blocked', 'last', 'held', 'retiring', 'deleted'])
      assert.ok(await scene.isUntouched(name), `pod ${name} is untouched`);

    await Promise.all([
      scene.openBudget('blocked'),
      scene.openBudget('deleted'),
      scene.ok('resume', 'held', '--reason=tested'),
      scene.api.patch(`${PODS}/retiring`, 'merge', { metadata: { annotations: null } }),
      scene.api.delete(ATTACHMENTS),
    ]);
    for (const name of waiting) await scene.assertEnds(name);
    await scene.ended(scene.left('NodeClaim', 'deleted')[0].metadata);
  });

  it('takes the taint and the labels of the release off a Node whose retirement is cancelled', async () => {
    await scene.ok('cancel', 'cancelled');
    await until('it is uncordoned', async () => {
      const { metadata, spec } = await scene.api.get('/api/v1/nodes/cancelled');
      assert.deepEqual(Object.keys(spec), ['providerID']);
      assert.deepEqual(
        Object.keys(metadata.labels),
        Object.keys(scene.left('Node', 'idle')[0].metadata.labels),
      );
      return true;
    });
  });

  it('evicts a surged pod only once the replacement that it already has is Ready', async () => {
    const pods = scene.left('Pod').filter(({ metadata }) => metadata.labels.app === 'web');
    const [surged, replacement] = ['Running', 'Pending'].map(
      (phase) => pods.find(({ status }) => status.phase === phase).metadata.name,
    );
    assert.ok(await scene.isUntouched(surged));
    await scene.patchNode({ name: 'idle' }, { metadata: { labels: { runs: 'web' } } });
    await scene.assertEnds('surging');
    const { items } = await scene.api.get(PODS, { query: { labelSelector: 'app=web' } });
    assert.deepEqual(
      items.map(({ metadata, status }) => [metadata.name, status.phase]),
      [[replacement, 'Running']],
    );
  });

  it('adopts the instance of a launch whose reply was lost, and repeats a request that was lost', async () => {
    const [adopted, repeated] = ['reply-lost', 'request-lost'].map(
      (name) => scene.left('NodeClaim', name)[0].metadata,
    );
    const { id } = scene.snapshot.instances.find(({ launch }) =>
      JSON.stringify(launch).includes(adopted.uid),
    );
    assert.equal((await scene.launched(adopted)).instanceId, id);
    await scene.running(repeated);
    for (const claim of [adopted, repeated]) assert.equal((await scene.instancesOf(claim)).length, 1);
    assert.equal(scene.launchTokens()[0], `${repeated.uid}-1`);
  });

  it('finishes a rollout with the replacement that was under way, and launches only one more', async () => {
    const pool = { name: 'rolling' };
    const claims = scene.left('NodeClaim').filter(({ metadata }) => metadata.name.startsWith('rolling-'));
    const canary = claims.find(({ status }) => !status.nodeName);
    await scene.endSoak(pool.name);
    await scene.join({ ...canary.status, instanceId: idOf(canary.status.providerID) });
    for (const { status } of without(claims, [canary])) await scene.assertEnds(status.nodeName);

    const now = await scene.steady(pool, 2, ({ labels }) => labels.version === '2', LONG_WAIT);
    const added = now.filter(({ uid }) => uid !== canary.metadata.uid);
    const { uid } = scene.left('NodeClaim', 'request-lost')[0].metadata;
    assert.deepEqual(
      scene.launchTokens().filter((token) => !token.startsWith(uid)),
      [`${added[0].uid}-1`],
    );
    assert.deepEqual(without(typesOf(canary.status), typesOf(added[0].status)), []);
    await scene.poolWhere(pool, ({ RollingOut }) => !RollingOut);
  });

  it('keeps a halted rollout halted, and gives it and its class the same conditions again', async () => {
    const { pool, nodeClass } = workflowIdsOf(scene.snapshot);
    const objects = [
      [pool, '/apis/karpenter.sh/v1/nodepools/halted', scene.left('NodePool', 'halted')],
      [nodeClass, '/apis/karpenter.k8s.aws/v1/ec2nodeclasses/default', scene.left('EC2NodeClass', 'default')],
    ];
    const stated = ({ conditions }) =>
      conditions.map(({ type, status, reason }) => `${type} ${status} ${reason}`);
    for (const [workflowId, path, [left]] of objects) {
      // Conditions of unknown types are kept, so only erasing them shows which ones are still written.
      await scene.api.patch(`${path}/status`, 'merge', { status: { conditions: [] } });
      await scene.temporal.workflow.getHandle(workflowId).signal('lookAgain');
      await until(`${path} has its conditions`, async () => {
        assert.deepEqual(without(stated(left.status), stated((await scene.api.get(path)).status)), []);
        return true;
      });
    }
  });

  it('gives each class the instance profile that its ledger names, whether or not IAM has it yet', async () => {
    for (const { metadata } of scene.left('EC2NodeClass')) {
      const { name } = JSON.parse(metadata.annotations['mortise.sh/instance-profiles']).current;
      assert.equal((await scene.ready(metadata)).instanceProfile, name);
      assert.deepEqual(await scene.profilesOf(metadata), [name]);
    }
    assert.equal(scene.awsCalls('iam:CreateInstanceProfile').length, 1);
  });

  it('leaves alone the Nodes that nobody deleted', async () => {
    const halted = scene.left('NodeClaim').find(({ metadata }) => metadata.name.startsWith('halted-'));
    for (const node of ['idle', 'cancelled', halted.status.nodeName]) await scene.assertRunning(node);
  });
}

const recordedHistory = (version) => JSON.parse(readFixture(version, 'history.json'));

for (const version of VERSIONS) {
  slowDescribe(`the objects and tags of format ${version}, with an empty Temporal @e2e`, () => {
    const scene = new UpgradeScene();
    let beforeAnyWorker;
    before(async () => {
      await scene.restore(await sharedSandbox(), version);
      await scene.sandbox.startTemporal();
      scene.temporal = scene.sandbox.temporal;
      scene.temporalAddress = scene.sandbox.temporalAddress;
      beforeAnyWorker = await scene.json(['why', 'nodepool/rolling'], { CLUSTER_NAME: undefined });
      await scene.startMortise(['run', ...scene.flags]);
    });
    after(() => scene.leave());

    it("reads the release's ConfigMap, which says that Mortise owns the NodePools", () => {
      const [{ owner, phase }] = beforeAnyWorker.items;
      assert.deepEqual([owner, phase], ['Mortise', 'Replacing']);
    });

    it("keeps a blocker's age, and the deadline", async () => {
      const [{ metadata }] = scene.left('Node', 'blocked');
      const [{ kind, sinceMs }] = JSON.parse(metadata.annotations['mortise.sh/blocked']).blockers;
      assert.equal((await scene.blockedBy(metadata, kind)).sinceMs, sinceMs);
      const { drain } = await scene.status(metadata);
      assert.equal(drain.deadlineMs, Date.parse(metadata.annotations['mortise.sh/deadline']));
    });

    it('keeps the names of workflows, signals, updates, queries and search attributes', () =>
      until('Temporal has them all', async () => {
        const ids = Object.values(workflowIdsOf(scene.snapshot));
        assertStillOffered(version, 'temporal.txt', await temporalLines(scene.temporal, ids));
        return true;
      }));

    it("keeps every field of the commands' JSON", async () => {
      const mortise = commandInThread(scene.sandbox.variables);
      const lines = await outputLines(mortise, scene);
      // A single replica is a finding only if somebody calls it.
      for (const { metadata, spec } of (await scene.api.get('/apis/apps/v1/deployments')).items)
        await scene.sandbox.create(
          serviceManifest(`to-${metadata.name}`, metadata.namespace, { selector: spec.selector.matchLabels }),
        );
      // A command leaves out what a server has not told it within a few seconds, so it may have to be asked again.
      let attempts = 0;
      await until(
        'the commands have printed them all',
        async () => {
          if (attempts++ > 0) lines.push(...(await outputLines(mortise, scene)));
          if (hasReplacements(version)) lines.push(...(await rolloutOutputLines(mortise)));
          assertStillOffered(version, 'output.txt', lines);
          return true;
        },
        LONG_WAIT,
      );
    });

    itCarriesOn(scene);

    it("keeps every field of a history's JSON, and the override that the release noted", async () => {
      const history = await scene.json(['history', 'held']);
      assert.deepEqual(without(shapeLines('', recordedHistory(version)), shapeLines('', history)), []);
      assert.deepEqual(
        history.items[0].overrides.map(({ action, reason }) => `${action} ${reason}`),
        ['hold recorded', 'resume tested'],
      );
    });

    if (hasReplacements(version)) describeReplacements(scene, version, { hasReleasesRuns: false });
  });
}

// A format is restored only once in a sandbox, since the garbage collector remembers the UIDs of owners that have gone.
slowDescribe('the embedded Temporal', () => {
  let sandbox;
  before(async () => (sandbox = await startSandbox()));
  after(() => sandbox?.stop());

  for (const version of VERSIONS)
    describe(`of format ${version} @e2e`, () => {
      const scene = new UpgradeScene();
      const embedded = { TEMPORAL_ADDRESS: undefined };
      before(async () => {
        await scene.restore(sandbox, version);
        const dataDir = join(sandbox.folder, `embedded-${version}`);
        mkdirSync(dataDir);
        writeFileSync(
          join(dataDir, 'temporal.db'),
          gunzipSync(readFileSync(fixtureUrl(version, 'temporal.db.gz'))),
        );
        const ports = ['--temporal-port=0', '--temporal-ui-port=0'];
        await scene.startMortise(['run', ...scene.flags, ...ports, `--data-dir=${dataDir}`], embedded);
        const { address } = scene.mortise.logged('Started the embedded Temporal');
        scene.temporalAddress = address;
        scene.temporal = new Client({ connection: await Connection.connect({ address }) });
      });
      after(async () => {
        await scene.temporal?.connection.close();
        // An orderly stop also ends its Temporal.
        await scene.mortise?.stop(LONG_WAIT.timeoutMs);
        await scene.leave();
      });

      it('tells a finished run as the release told it, when asked by instance id', async () => {
        const [told] = recordedHistory(version).items;
        const { items } = await scene.json(['history', told.instanceId], embedded);
        assert.deepEqual(items, [{ ...items[0], ...told }]);
      });

      itCarriesOn(scene);

      it('has migrated the open runs before it polls, so that none of them fails', async () => {
        assert.ok(scene.mortise.logged("Migrated another release's workflows").count > 10);
        const failed = [];
        for await (const { workflowId, type } of scene.temporal.workflow.list({
          query: "ExecutionStatus = 'Failed'",
        }))
          if (type !== 'rollOutNodes') failed.push(workflowId);
        assert.deepEqual(failed, []);
      });

      it('tells the blocked Node as one story, from the run that the release began to its end', async () => {
        const first = scene.temporal.workflow.getHandle(
          workflowIdsOf(scene.snapshot).node,
          scene.snapshot.blockedRunId,
        );
        const { startTime } = await first.describe();
        const { items } = await until('the story has ended', async () => {
          const told = await scene.json(['history', 'blocked'], embedded);
          return told.items.at(-1).endedAtMs && told;
        });
        const [{ outcome, startedAtMs, timeline, pods }, ...others] = items;
        assert.deepEqual([outcome, startedAtMs, others], ['Terminated', startTime.getTime(), []]);
        assert.deepEqual(
          [...new Set(timeline.map(({ phase }) => phase))],
          ['Cordoning', 'Draining', 'Terminating', 'AwaitingTermination', 'Releasing'],
        );
        assert.ok(timeline.some(({ atMs, blockedBy }) => blockedBy && atMs < startedAtMs + 600_000));
        assert.deepEqual([pods.evicted.includes(`${NAMESPACE}/blocked`), pods.unknown], [true, []]);
      });

      if (hasReplacements(version)) describeReplacements(scene, version, { hasReleasesRuns: true });
    });
});
