import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { POLICIES } from '../../src/clients/kubernetes/policies.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { POLICY, ROLLOUT_ACTIONS } from '../../src/domain/names/names.js';
import { rolloutEvents } from '../../src/domain/notifications/events.js';
import { decidePolicy } from '../../src/domain/policy/decide.js';
import { readPolicySpec } from '../../src/domain/policy/policy.js';
import { describeImagesOf, describeVersion, rivalsOf } from '../../src/domain/rollout/plan.js';
import { MetricsServer } from '../../src/workers/servers.js';

const DAY_MS = 24 * 3_600_000;
const NOW_MS = Date.now();
const daysAgo = (days) => NOW_MS - days * DAY_MS;
const metadataOf = (name) => ({
  name,
  uid: name,
  resourceVersion: '1',
  generation: 1,
  creationTimestamp: new Date(daysAgo(2)).toISOString(),
});

const STAGES = [
  { name: 'general', target: { nodeGroups: ['blue', 'green'] }, followLatest: true },
  { name: 'db', target: { autoScalingGroup: 'db' } },
];
const aPolicy = (spec = {}, status = {}) =>
  POLICIES.parse({
    metadata: metadataOf('prod'),
    spec: { maxNodeAge: '720h', stages: STAGES, ...spec },
    status,
  });

const aNodeGroup = (name, kubernetesVersion, agesInDays) => ({
  target: { nodeGroup: name },
  recordedAs: name,
  version: `lt-${name} version 1`,
  image: { id: `ami-${name}` },
  nodeGroup: { name, status: 'ACTIVE', kubernetesVersion, release: `${kubernetesVersion}.0-20270101` },
  isEmpty: agesInDays.length === 0,
  nodes: agesInDays.map((days) => ({ createdAtMs: daysAgo(days), isOutdated: false })),
});
const OUTDATED_DB = {
  target: { autoScalingGroup: 'db' },
  recordedAs: 'db',
  version: 'lt-db version 2',
  isEmpty: false,
  nodes: [{ createdAtMs: daysAgo(1), isOutdated: true }],
};

/** With `into` it moves blue's nodes there, and without it renews them. */
function aRollout(number, { into, spec = {}, status = {}, metadata = {}, reason = undefined }) {
  const version = `lt-${into ?? 'blue'} version 1`;
  const start = { action: 'start', by: 'noderolloutpolicy/prod', reason, atMs: daysAgo(2) };
  return NODE_ROLLOUTS.parse({
    metadata: {
      ...metadataOf(`prod-general-${number}`),
      labels: { [POLICY.stage]: 'general' },
      annotations: {
        [POLICY.version]: JSON.stringify({ version, isForAge: !into }),
        [ROLLOUT_ACTIONS]: JSON.stringify([start]),
      },
      ownerReferences: [
        { apiVersion: 'mortise.sh/v1alpha1', kind: 'NodeRolloutPolicy', name: 'prod', uid: 'prod' },
      ],
      ...metadata,
    },
    spec: { target: { nodeGroup: 'blue', into }, ...spec },
    status: {
      observedGeneration: 1,
      plannedAtMs: daysAgo(2),
      groups: [{ name: into ?? 'blue', version }],
      ...status,
    },
  });
}

function decide({ blue = [5], green = [], rollouts = [], rejected = [], spec = {} }) {
  const groups = [[aNodeGroup('blue', '1.33', blue), aNodeGroup('green', '1.34', green)], [OUTDATED_DB]];
  const policy = aPolicy(spec, { rejected });
  return decidePolicy({ policy, groups, rollouts, refreshMs: 60_000, nowMs: NOW_MS });
}

describe('a stage of two node groups whose move has halted', () => {
  const halt = { reason: 'WorkloadUnhealthy', message: '', node: 'a', atMs: daysAgo(1), resumedAt: '' };
  const ended = { halt, endedAtMs: daysAgo(1) };
  const move = (more = {}) => aRollout(1, { into: 'green', status: ended, ...more });
  const renewal = (status = {}, number = 2) => aRollout(number, { into: undefined, status });
  const { rejected } = decide({ rollouts: [move()] }).status;
  const after = (rollouts, more = {}) => decide({ rollouts, rejected, ...more });

  for (const [state, rollouts] of Object.entries({
    'is there': [move()],
    'is aborted': [move({ spec: { aborted: true } })],
    'is deleted': [],
  })) {
    it(`stays halted and holds the later stages, if the rollout ${state}`, () => {
      const { status, start } = after(rollouts);
      assert.deepEqual(
        [status.phase, status.stages.map(({ phase }) => phase), start],
        ['Halted', ['Halted', 'Waiting'], undefined],
      );
    });

    it(`renews the older group's nodes on their own version, if the rollout ${state}`, () => {
      const { status, start } = after(rollouts, { blue: [29] });
      assert.deepEqual(
        [status.phase, start?.spec.target, start?.origin.version],
        ['Halted', { nodeGroup: 'blue' }, 'lt-blue version 1'],
      );
    });
  }

  for (const [state, rollouts, phase] of [
    ['the move puts things back', [move({ status: { halt } })], 'Halted'],
    ['an abort is taken in', [move({ spec: { aborted: true }, metadata: { generation: 2 } })], 'Halted'],
    ['a resume is taken in', [move({ spec: { resumedAt: new Date(NOW_MS).toISOString() } })], 'Halted'],
    ['the move goes on again', [move({ status: {} })], 'Rolling'],
    ['a renewal is under way', [move(), renewal()], 'Halted'],
    ['a renewal has halted too', [move(), renewal(ended)], 'Halted'],
    ['the resumed move waits for a renewal', [move({ status: {} }), renewal()], 'Rolling'],
  ])
    it(`starts nothing, and is ${phase}, while ${state}`, () => {
      const { status, start } = after(rollouts, { blue: [29] });
      assert.deepEqual([status.phase, start], [phase, undefined]);
    });

  it('makes a resumed move wait for a renewal', () => {
    const plan = { old: [], groups: [{ name: 'green' }, { name: 'blue' }] };
    assert.equal(rivalsOf(plan, [renewal()]).length, 1);
  });

  it('keeps the halted rollout however many renewals follow it', () => {
    const done = { phase: 'Complete', replaced: 1, endedAtMs: daysAgo(0.5) };
    const { status, expired, superseded } = after([move(), renewal(done), renewal(done, 3)], {
      spec: { historyLimit: 1 },
    });
    assert.deepEqual(
      [status.stages[0].rollout, expired.map(({ name }) => name), superseded],
      ['prod-general-1', ['prod-general-2'], []],
    );
  });

  for (const [rollouts, command] of [
    [[move()], 'mortise rollout undo prod-general-1'],
    [[], 'mortise rollout start nodegroup/green --into blue'],
  ])
    it(`says that followLatest needs an empty group, and to run ${command}`, () => {
      const { status, updates } = after(rollouts, { green: [1] });
      const { message = '' } = status.stages[0].blockers.find(({ kind }) => kind === 'RolloutRefused') ?? {};
      assert.deepEqual([updates, /followLatest.*run: (.*)$/.exec(message)?.[1]], [[], command]);
    });

  it('asks EKS for a newer release if no node has moved', () => {
    const { status, updates } = after([move()]);
    assert.deepEqual(
      [updates.map(({ nodeGroup }) => nodeGroup), status.stages[0].blockers.map(({ kind }) => kind)],
      [['green'], ['RolloutHalted']],
    );
  });
});

describe("the notifications of a policy's rollout", () => {
  const eventsOf = (more) =>
    rolloutEvents(aRollout(1, { into: 'green', ...more }), { cluster: 'test', namespace: 'default' });
  const deleted = { deletionTimestamp: new Date(NOW_MS).toISOString() };
  const status = { phase: 'Aborted', endedAtMs: NOW_MS };

  for (const [state, more, expected] of [
    ['waits for approval', { spec: { paused: true } }, ['approval-needed']],
    ['is being aborted unapproved', { spec: { paused: true, aborted: true } }, []],
    ['was aborted unapproved', { spec: { paused: true, aborted: true }, status }, []],
    ['was deleted unapproved', { spec: { paused: true }, metadata: deleted, status }, []],
    ['was aborted after its start', { spec: { aborted: true }, status }, ['rollout-started']],
  ])
    it(`are [${expected}] if it ${state}`, () =>
      assert.deepEqual(
        eventsOf(more).map(({ event }) => event),
        expected,
      ));

  for (const paused of [true, false])
    it(`name the image and the kubelet when it ${paused ? 'waits for approval' : 'starts'}`, () => {
      const [{ report }] = eventsOf({ spec: { paused }, reason: decide({}).start.reason });
      assert.match(report.message, /ami-green and kubelet 1\.34/);
    });
});

describe("a rollout's plan", () => {
  for (const [version, amis, expected] of [
    ['template 1f', [{ id: 'ami-1', name: 'x86' }, { id: 'ami-2' }], 'template 1f with ami-1 (x86), ami-2'],
    ['template 1f with ami-1', [{ id: 'ami-1', name: 'x86' }], 'template 1f with ami-1 (x86)'],
    ['template 1f', [], 'template 1f'],
  ])
    it(`says that a pool launches ${expected}`, () =>
      assert.equal(describeVersion({ version, image: describeImagesOf({ status: { amis } }) }), expected));
});

describe("a field to which a later release's CRD gives a default", () => {
  const later = { later: true };
  const [stage] = STAGES;

  for (const [place, spec] of Object.entries({
    spec: later,
    template: { template: later },
    stage: { stages: [{ ...stage, ...later }] },
    "stage's target": { stages: [{ ...stage, target: { ...stage.target, ...later } }] },
    "stage's template": { stages: [{ ...stage, template: later }] },
  }))
    it(`does not stop a stored policy, and is refused in a manifest, in the ${place}`, () => {
      const stored = aPolicy(spec);
      assert.deepEqual([stored.problems, stored.spec?.maxNodeAge], [[], '720h']);
      const { problems } = readPolicySpec('prod', { stages: STAGES, ...spec });
      assert.deepEqual(
        problems.map(({ path }) => path.at(-1)),
        ['later'],
      );
    });

  it('does not hide a target that this release cannot read', () =>
    assert.match(aPolicy({ stages: [{ name: 'a', target: later }] }).problems[0].message, /exactly one of/));

  it('does not stop a stored rollout', () => {
    const spec = { ...later, target: { nodeGroup: 'blue', ...later } };
    const { settings, spec: read } = aRollout(1, { into: undefined, spec });
    assert.deepEqual([settings.problem, read.target], [undefined, { nodeGroup: 'blue' }]);
  });
});

describe("a policy's gauges", () => {
  it('have a value for each panel of the dashboard, and each alert', async () => {
    const sdk = createServer((_request, response) => response.end()).listen(0, '127.0.0.1');
    await once(sdk, 'listening');
    const server = new MetricsServer(`127.0.0.1:${sdk.address().port}`);
    const none = { all: () => [], group: () => [] };
    const { status } = decide({ blue: [5, 4, 3], green: [1] });
    server.observed = {
      cache: { nodes: none },
      rollouts: { informer: none },
      policies: { all: () => [aPolicy({}, status)] },
    };
    const text = await server.scrape().finally(() => sdk.close());
    const valueOf = (series) =>
      Number(
        text
          .split('\n')
          .find((line) => line.startsWith(`mortise_policy_${series} `))
          ?.split(' ')[1],
      );

    const stage = '{policy="prod",stage="general"}';
    const ageS = (Date.now() - daysAgo(5)) / 1000;
    assert.ok(Math.abs(valueOf(`oldest_node_age_seconds${stage}`) - ageS) < 60, text);
    assert.equal(valueOf(`outdated_ratio${stage}`), 0.75);
    assert.equal(valueOf('max_node_age_seconds{policy="prod"}'), 720 * 3600);
    assert.equal(valueOf('phase{policy="prod",phase="Waiting"}'), 1);
    for (const file of ['files/dashboard.json', 'templates/monitoring.yaml'])
      for (const name of readFileSync(`deploy/chart/${file}`, 'utf8').match(/mortise_policy_\w+/g))
        assert.ok(text.includes(`\n${name}{`), name);
  });
});
