import assert from 'node:assert/strict';
import { planSoaks } from '../../src/domain/judge/soaks.js';
import { trialsOf } from '../../src/domain/judge/trials.js';
import { emptyStatus } from '../../src/domain/replacement/record.js';
import { aLiveNode, NOW, seconds } from '../support/facts.js';
import {
  ago,
  judgeFacts,
  known,
  minutes,
  moved,
  PROVEN,
  restarted,
  stayed,
  VERSION,
  WEB,
  webPod,
} from '../support/judge-facts.js';

const ENDS_WITH_ROUNDING = (minutesLeft) => NOW + minutes(minutesLeft) + seconds(1);

describe('the trial of a service', () => {
  function outcomeOf(pods, { status = known(2), ...more } = {}) {
    const { open, passed } = trialsOf(judgeFacts({ pods, status, ...more }), WEB);
    return passed.length > 0 ? 'passed' : open.length > 0 ? (open[0].endsAtMs ?? 'not begun') : 'none';
  }

  for (const [what, pods, more, expected] of [
    ['passes once a pod has been available for the whole soak', [stayed(), moved(11)], {}, 'passed'],
    ['runs until then', [stayed(), moved(4)], {}, ENDS_WITH_ROUNDING(6)],
    [
      'starts again after a loss of readiness',
      [stayed(), moved(11, { readySinceMs: ago(1) })],
      {},
      ENDS_WITH_ROUNDING(9),
    ],
    ['starts again after a restart', [stayed(), moved(11, restarted(1, 2))], {}, ENDS_WITH_ROUNDING(8)],
    [
      'waits for minReadySeconds',
      [stayed(), moved(1)],
      { controllers: { [WEB]: { minReadyMs: minutes(2) } } },
      'not begun',
    ],
    [
      'is not begun by a pod that lands on another old node',
      [stayed(), moved(11, { nodeName: 'old' })],
      {},
      'none',
    ],
    ['is not held twice', [stayed(), moved(1)], { status: known(2, PROVEN) }, 'none'],
    [
      'is held again on another version',
      [stayed(), moved(1)],
      { status: known(2, { provenOn: ['asg/arm'] }) },
      ENDS_WITH_ROUNDING(9),
    ],
    [
      'leaves out a replica that was failing before',
      [stayed(), moved(11, { ready: false })],
      { status: known(1, { failing: 1 }) },
      'none',
    ],
    [
      'passes after three soaks if the service keeps restarting on the old version too',
      [stayed(restarted(40, 2)), moved(31, restarted(6, 2))],
      { status: { ...known(2), breaks: [{ id: 'uid-stayed', timesMs: [12, 7, 2].map(ago) }] } },
      'passed',
    ],
  ])
    it(what, () => assert.equal(outcomeOf(pods, more), expected));
});

describe('the choice of canaries', () => {
  const candidate = (name, services, { labels = {}, ...fields } = {}) => ({
    node: aLiveNode({ name }),
    pods: [...services].map((app) =>
      webPod(app, name, { labels, controller: { kind: 'Deployment', name: app } }),
    ),
    version: VERSION,
    wouldBlock: false,
    ...fields,
  });
  function plan(candidates, status = {}, surge = 4) {
    const { starts, soaks } = planSoaks(candidates, { ...emptyStatus(), ...status }, [], surge);
    return [starts.map(({ candidate }) => candidate.node.name).join(), soaks.left, soaks.rounds];
  }

  it('covers the services greedily, and overlaps the soaks that share none', () => {
    const nodes = [candidate('1', 'ab'), candidate('2', 'abc'), candidate('3', 'cd'), candidate('4', 'ef')];
    assert.deepEqual(plan(nodes), ['2,4', 3, 2]);
    assert.equal(plan(nodes, {}, 1)[2], 3);
  });

  it('soaks each version, even on empty nodes', () =>
    assert.deepEqual(
      plan([candidate('1', ''), candidate('2', ''), candidate('3', '', { version: 'asg/arm' })]),
      ['1,3', 2, 1],
    ));

  it('leaves a node that would block for later, and the one that runs Mortise for last', () => {
    const services = ['nodes', 'ns/Deployment/a'].map((key) => ({ key, ...PROVEN }));
    const mortise = candidate('1', 'a', { labels: { 'app.kubernetes.io/name': 'mortise' } });
    const nodes = [mortise, candidate('2', 'a', { wouldBlock: true }), candidate('3', 'a')];
    assert.deepEqual(
      [plan(nodes)[0], plan(nodes, { services })[0], plan([mortise], { services })[0]],
      ['3', '3,2', '1'],
    );
  });
});
