import assert from 'node:assert/strict';
import { readConfig } from '../../src/domain/config/config.js';
import { answerOfQuery } from '../../src/domain/hooks/answers.js';
import { advanceChannel } from '../../src/domain/notifications/ledger.js';
import { ownerOf } from '../../src/domain/ownership/owner.js';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import { aCordonedNode, aLiveNode, aPod, factsOf, NOW, seconds } from '../support/facts.js';

describe('the config file', () => {
  const HOOK = 'hooks:\n  - name: a\n    at: pre-drain\n';
  const faultsOf = (text) =>
    readConfig(text)
      .faults.map(({ line, field, message }) => `${line} ${field ?? ''}: ${message}`)
      .join('\n');

  it('has defaults, and may be empty', () => {
    const { hooks, notifications } = readConfig(
      `\uFEFF${HOOK}    url: http://a\nnotifications: [{ name: b, urlEnv: B }]\n`.replaceAll('\n', '\r\n'),
    ).file;
    assert.deepEqual([hooks[0].timeout, hooks[0].onTimeout], [3_600_000, 'block']);
    assert.deepEqual(notifications, [
      {
        name: 'b',
        urlEnv: 'B',
        format: 'json',
        events: ['stuck', 'unstuck', 'approval-needed', 'rollout-halted'],
        stuckAfter: 900_000,
      },
    ]);
    assert.deepEqual(readConfig('# Nothing yet.\nhooks:\n').file, { hooks: [], notifications: [] });
  });

  for (const [text, expected] of [
    [HOOK, /^2 hooks\[0\]: needs exactly one of url, urlEnv, workflow, promql$/],
    [`${HOOK}    url: ftp://secret`, /^4 hooks\[0\]\.url: must be a URL/],
    [
      `${HOOK}    urlEnv: https://secret`,
      /^4 hooks\[0\]\.urlEnv: must be the name of an environment variable/,
    ],
    [`${HOOK}    url: http://secret\n    timeout: 10`, /^5 hooks\[0\]\.timeout: must be a duration/],
    [`${HOOK}    url: http://secret\n    ontimeout: block`, /^5 hooks\[0\]\.ontimeout: is not a field/],
    [`${HOOK}    url: http://secret\n    nodeSelector: a in b`, /^5 hooks\[0\]\.nodeSelector: /],
    [
      `${HOOK}    url: http://secret\n    headersEnv: { Authorization: Bearer secret }`,
      /^5 hooks\[0\]\.headersEnv\.Authorization: must be the name/,
    ],
    [`${HOOK}    promql: { query: up }`, /^4 hooks\[0\]\.promql: needs exactly one of url, urlEnv$/],
    [
      `${HOOK}    url: http://secret\n  - { name: a, at: pre-terminate, urlEnv: A }`,
      /^5 hooks\[1\]\.name: is given twice$/,
    ],
    [
      'hooks: [{ name: a, at: post-drain, urlEnv: A }]',
      /^1 hooks\[0\]\.at: must be one of pre-drain, pre-terminate, between-nodes$/,
    ],
    [
      'notifications:\n  - { name: a, urlEnv: A, events: [stuk] }',
      /^2 notifications\[0\]\.events\[0\]: must be one of stuck/,
    ],
    ['hook: []', /^1 hook: is not a field/],
    [`${HOOK}   url: http://secret`, /^4 : not valid YAML/],
    ['hooks: []\n---\nnotifications: []', /^3 : begins a second document/],
  ])
    it(`is refused with ${expected.source}`, () => {
      assert.match(faultsOf(text), expected);
      assert.doesNotMatch(faultsOf(text), /secret/);
    });
});

describe("a hook's time", () => {
  const hooks = [{ name: 'a', at: 'pre-drain', kind: 'http', timeoutMs: seconds(3600), onTimeout: 'block' }];
  const runs = [{ ...hooks[0], startedAtMs: NOW - seconds(10) }];
  const assessed = (fields, more = {}) =>
    assess(
      factsOf({
        node: aCordonedNode({ hooks: { declared: [], skipped: [], cancelled: [], runs }, ...fields }),
        pods: [aPod({ graceMs: seconds(90) })],
        policy: { hooks },
        ...more,
      }),
      NOW,
    );

  it('is what a spot warning leaves once the pods have their grace', () => {
    const { action, wakeAtMs } = assessed({ notices: { reclaimAtMs: NOW + seconds(120) } });
    assert.deepEqual([action.type, wakeAtMs], ['ask-hook', NOW + seconds(25)]);

    const { runs } = assessed({ notices: { reclaimAtMs: NOW + seconds(95) } }).action;
    assert.equal(runs[0].outcome, 'overruled');
  });

  const outcomeOf = ({ action }) => action.runs?.[0].outcome ?? action.type;

  it('does not end because the node stops matching, or this worker has another file', () => {
    assert.equal(
      outcomeOf(assessed({}, { policy: { hooks: [{ ...hooks[0], nodeSelector: 'role=kafka' }] } })),
      'ask-hook',
    );
    const { phase, action, blockers } = assessed({}, { policy: {} });
    assert.deepEqual([phase, action, blockers[0].clearsByItself], ['PreDrainHooks', undefined, false]);
  });

  it('runs out only once it has been asked, and starts over when a hold is lifted', () => {
    const policy = { hooks: [{ ...hooks[0], timeoutMs: seconds(5), onTimeout: 'continue' }] };
    const answered = {
      hooks: { declared: [], skipped: [], cancelled: [], runs: [{ ...runs[0], answer: 'HTTP 202' }] },
    };
    const resumed = { ...answered, overrides: [{ action: 'resume', atMs: NOW - seconds(1) }] };
    assert.deepEqual(
      [{}, answered, resumed].map((fields) => outcomeOf(assessed(fields, { policy }))),
      ['ask-hook', 'timed-out', 'ask-hook'],
    );
  });

  it('is not called done when its pod goes with the annotation still on', () => {
    const pod = aPod();
    const withPod = (podUid) => ({
      hooks: { declared: [], skipped: [], cancelled: [], runs: [{ ...runs[0], kind: 'annotation', podUid }] },
    });
    assert.deepEqual(
      [pod.uid, 'gone'].map((uid) => outcomeOf(assessed(withPod(uid), { policy: {}, pods: [pod] }))),
      ['done', 'abandoned'],
    );
  });

  it('is nothing for a deletion that Karpenter carries out', () => {
    const owner = ownerOf(aLiveNode({ claimRef: { name: 'a' } }));
    assert.notEqual(assessed({}, { owner }).phase, 'PreDrainHooks');
  });

  it('costs a node that no hook selects no write', () =>
    assert.equal(
      assessed({ hooks: undefined }, { policy: { hooks: [{ ...hooks[0], nodeSelector: 'role=kafka' }] } })
        .action.type,
      'remove-pods',
    ));
});

describe("a PromQL query's result", () => {
  const vector = (...values) => ({
    resultType: 'vector',
    result: values.map((value) => ({ value: [1, value] })),
  });
  for (const [data, expected] of [
    [vector('1', '-2', '+Inf'), 'done'],
    [vector('1', 'NaN'), 'not-yet'],
    [vector('-0'), 'not-yet'],
    [{ resultType: 'scalar', result: [1, '1'] }, 'done'],
    [
      {
        resultType: 'matrix',
        result: [
          {
            values: [
              [1, '0'],
              [2, '1'],
            ],
          },
        ],
      },
      'not-yet',
    ],
    [{ resultType: 'string', result: [1, 'a'] }, 'refused'],
  ])
    it(`is ${expected} for ${JSON.stringify(data.result)}`, () =>
      assert.equal(answerOfQuery({ status: 200, body: JSON.stringify({ data }) }).status, expected));

  it('is not-yet if it comes with warnings, as partial data does', () => {
    const body = JSON.stringify({ data: vector('1'), warnings: ['a store did not answer'] });
    assert.equal(answerOfQuery({ status: 200, body }).status, 'not-yet');
  });
});

describe("a notification's ledger", () => {
  const subscription = { name: 'a', events: ['stuck', 'unstuck', 'terminated'], stuckAfterMs: seconds(60) };

  /** Steps a second at a time, and gives each message's event and size. */
  function play(durationSeconds, observe) {
    const sent = [];
    let channel;
    for (let second = 0; second < durationSeconds; second++) {
      const seen = { troubled: [], events: [], unstuck: () => ({ message: '' }), ...observe(second) };
      channel = advanceChannel(channel, subscription, seen, NOW + seconds(second), () => 'id');
      sent.push(...channel.queue.splice(0).map(({ event, total }) => `${event} ${total}`));
    }
    return sent;
  }
  const terminations = (count) => ({
    events: Array.from({ length: count }, (_, key) => ({
      key: `${key}`,
      event: 'terminated',
      atMs: NOW,
      forgetAtMs: Infinity,
      report: { message: '' },
    })),
  });

  it('makes one summary of 500 nodes that go within a minute', () =>
    assert.deepEqual(
      play(90, (second) => terminations(Math.min(500, second * 10))),
      ['terminated 500'],
    ));

  it('sums up a steady trickle too, and loses none of it', () => {
    const sent = play(900, (second) => terminations(Math.min(100, Math.floor(second / 5))));
    assert.ok(sent.length <= 25, String(sent.length));
    assert.equal(
      sent.reduce((sum, line) => sum + Number(line.split(' ')[1]), 0),
      100,
    );
  });

  it('keeps five queues that cannot be delivered within half a ConfigMap', () => {
    let channel;
    for (let minute = 0; minute < 100; minute++) {
      const events = [
        {
          key: `${minute}`,
          event: 'terminated',
          atMs: NOW,
          forgetAtMs: Infinity,
          report: { message: 'x'.repeat(10_000) },
        },
      ];
      channel = advanceChannel(
        channel,
        subscription,
        { troubled: [], events: minute % 2 ? [] : events },
        NOW + seconds(60 * minute),
        () => `${minute}`,
      );
    }
    assert.deepEqual([5 * JSON.stringify(channel).length < 500_000, channel.queue.at(-1).id], [true, '99']);
  });

  it('does not take a stuck node that is then held for unstuck, nor tell of it twice', () => {
    const node = (second) => ({
      uid: 'a',
      subject: 'node/a',
      stuck: second >= 100 && second < 150 ? undefined : { sinceMs: NOW, report: { message: '' } },
    });
    assert.deepEqual(
      play(59, (second) => ({ troubled: [node(second)] })),
      [],
    );
    assert.deepEqual(
      play(250, (second) => ({ troubled: second < 200 ? [node(second)] : [] })),
      ['stuck 1', 'unstuck 1'],
    );
  });
});
