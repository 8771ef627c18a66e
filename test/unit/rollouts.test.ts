import assert from 'node:assert/strict';
import fc from 'fast-check';
import { checkManifests } from '../../src/domain/manifests/check.js';
import { restoredLimits } from '../../src/domain/replacement/capacity.js';
import { choosePair, hasLostMember, isOutdated } from '../../src/domain/replacement/group.js';
import { limitsOf } from '../../src/domain/replacement/replacement.js';
import { parseWindow, windowAt } from '../../src/domain/replacement/window.js';
import { inZoneOrder } from '../../src/domain/rollout/order.js';
import { aLiveNode, NOW, seconds, SEEDED } from '../support/facts.js';

const minutes = (count) => seconds(60 * count);

describe('a window', () => {
  const opensAt = (text, time) => {
    const atMs = windowAt(text, Date.parse(time)).opensAtMs;
    return atMs === undefined ? 'open' : new Date(atMs).toISOString().slice(0, 16);
  };
  const NIGHTS = 'Mon-Fri 22:00-05:00 Europe/Berlin';

  // 4 January 2027 is a Monday, and Berlin's clocks go forward on 28 March.
  for (const [text, time, expected] of [
    [NIGHTS, '2027-01-04T20:59Z', '2027-01-04T21:00'],
    [NIGHTS, '2027-01-04T21:00Z', 'open'],
    [NIGHTS, '2027-01-09T03:59Z', 'open'],
    [NIGHTS, '2027-01-09T04:00Z', '2027-01-11T21:00'],
    [NIGHTS, '2027-01-04T02:00Z', '2027-01-04T21:00'],
    [NIGHTS, '2027-03-27T12:00Z', '2027-03-29T20:00'],
    ['09:00-17:00', '2027-01-04T17:00Z', '2027-01-05T09:00'],
    ['sat,Sunday 00:00-24:00', '2027-01-10T23:59Z', 'open'],
    ['Fri-Mon 1:00–2:00 UTC', '2027-01-05T01:30Z', '2027-01-08T01:00'],
  ])
    it(`${text} at ${time} gives ${expected}`, () => assert.equal(opensAt(text, time), expected));

  for (const [text, time, expected] of [
    [NIGHTS, '2027-01-04T21:00:30Z', '2027-01-05T04:00'],
    [NIGHTS, '2027-01-05T03:00Z', '2027-01-05T04:00'],
    ['09:00-17:00', '2027-01-04T16:59Z', '2027-01-04T17:00'],
  ])
    it(`${text} at ${time} closes at ${expected}`, () =>
      assert.equal(
        new Date(windowAt(text, Date.parse(time)).closesAtMs).toISOString().slice(0, 16),
        expected,
      ));

  it('is open at the time that it names as its next opening', () => {
    const clock = fc.tuple(fc.nat(23), fc.constantFrom('00', '30')).map((parts) => parts.join(':'));
    const zone = fc.constantFrom('UTC', 'Europe/Berlin', 'America/New_York', 'Asia/Kathmandu');
    const days = fc.constantFrom('', 'Mon-Fri', 'Sun', 'Sat,Wed');
    const property = fc.property(
      days,
      clock,
      clock,
      zone,
      fc.nat(365 * 24),
      (when, opens, closes, timeZone, hours) => {
        fc.pre(opens !== closes);
        const [window, nowMs] = [`${when} ${opens}-${closes} ${timeZone}`, NOW + minutes(60 * hours)];
        const atMs = windowAt(window, nowMs).opensAtMs ?? nowMs;
        assert.ok(atMs >= nowMs && atMs <= nowMs + minutes(60 * 24 * 7 + 60));
        assert.ok(windowAt(window, atMs).closesAtMs > atMs);
      },
    );
    fc.assert(property, { ...SEEDED, numRuns: 100 });
  });

  for (const [text, expected] of [
    ['nights', /Write a window such as/],
    ['Mon-Fri 22:00-25:00', /25:00 is not a time of day/],
    ['22:00-22:00', /closes as it opens/],
    ['Mo 22:00-05:00', /"Mo" is not a day/],
    ['22:00-05:00 BST', /"BST" is not a time zone/],
    ['22:00-05:00 Europe/Berlim', /not a time zone/],
  ])
    it(`refuses ${text}`, () => assert.throws(() => parseWindow(text), expected));
});

describe("a rollout's choices", () => {
  it('goes round the zones', () => {
    const nodes = ['a1', 'a2', 'b1', 'b2', 'b3'].map((name) =>
      aLiveNode({ name, providerId: `aws:///${name[0]}/i-01234567` }),
    );
    assert.equal(
      inZoneOrder(nodes)
        .map(({ name }) => name)
        .join(),
      'b1,a1,b2,a2,b3',
    );
  });

  it('pairs a new instance with the old node in its zone, whose volumes it can take', () => {
    const [inA, inB] = ['a', 'b'].map((zone) => ({ uid: zone, zone, surge: 'Standby' }));
    const newcomers = [{ id: 'i-b', zone: 'b' }];
    assert.deepEqual(
      [inA, inB].map((own) => choosePair(own, newcomers, [inA, inB])?.id),
      [undefined, 'i-b'],
    );
    assert.equal(choosePair(inA, newcomers, [inA]).id, 'i-b');
  });

  it('knows that a launch may be in place of a member that a replacement has lost', () => {
    const group = { name: 'workers', members: [{ id: 'i-up', lifecycle: 'InService' }] };
    const hasLost = (surge, instanceId, newInstanceId) =>
      hasLostMember({ groups: [] }, { group: 'workers', surge, instanceId, newInstanceId }, group);
    assert.deepEqual(
      [
        hasLost('Raised', 'i-gone', 'i-up'),
        hasLost('Standby', 'i-gone', 'i-up'),
        hasLost('Standby', 'i-old', 'i-gone'),
      ],
      [true, false, true],
    );
  });

  it('rounds a percentage up, and lets as many be under way as may drain', () => {
    assert.deepEqual(limitsOf({ maxSurge: '25%', parallel: 1 }, 9), { underWay: 3, draining: 1 });
    assert.deepEqual(limitsOf({ maxSurge: 1, parallel: '100%' }, 1000), { underWay: 100, draining: 100 });
  });

  for (const [what, max, desired, expected] of [
    ['puts back the maximum size that it found', 6, 4, 4],
    ['puts it back if its last raise never arrived', 5, 4, 4],
    ['leaves room that an autoscaler has used', 6, 5, 5],
    ['leaves a maximum size that someone has set since', 9, 4, 9],
  ])
    it(what, () =>
      assert.equal(restoredLimits({ max, desired }, { maxSize: { found: 4, raisedTo: 6 } }).max, expected),
    );

  it('judges a member by the launch template of its own override', () => {
    const launches = {
      usual: { templateId: 'lt-a', version: '2' },
      overrides: { 'm6g.large': { templateId: 'lt-b', version: '7' } },
    };
    const isOld = (type, templateId, version) =>
      isOutdated({ type, source: { templateId, version } }, 'ami-1', launches);
    assert.deepEqual(
      [
        isOld('m6g.large', 'lt-b', '7'),
        isOld('m6g.large', 'lt-b', '6'),
        isOld('m5.large', 'lt-a', '2'),
        isOld('m5.large', 'lt-a', '3'),
      ],
      [false, true, false, true],
    );
  });
});

describe('mortise check on a NodeRollout', () => {
  const faultsOf = (spec, apiVersion = 'mortise.sh/v1alpha1') =>
    checkManifests(
      JSON.stringify({
        apiVersion,
        kind: 'NodeRollout',
        metadata: { name: 'a' },
        spec: { target: { nodePool: 'a' }, ...spec },
      }),
    ).remarks.map(({ field }) => field);

  it('passes a valid one, and names the field of each fault', () => {
    assert.deepEqual(faultsOf({ maxSurge: '25%', window: 'Sat 01:00-03:00' }), []);
    assert.deepEqual(faultsOf({}, 'mortise.sh/v1'), ['apiVersion']);
    for (const [field, value] of Object.entries({
      maxSurge: 0,
      parallel: '101%',
      soak: '10',
      window: 'Sat',
      joinTimeout: '0s',
      surge: 1,
    }))
      assert.deepEqual(faultsOf({ [field]: value }), [`spec.${field}`]);
  });
});
