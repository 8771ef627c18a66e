import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { evidenceOf } from '../../src/domain/aws/evidence.js';
import { parseProviderId } from '../../src/domain/aws/instance.js';
import { formatSelector, matches, parseSelector } from '../../src/domain/primitives/label-selectors.js';
import { markdownCode, markdownText, oneLine, shell } from '../../src/domain/primitives/text.js';
import {
  backoffMs,
  formatDuration,
  parseDuration,
  parseTimestamp,
} from '../../src/domain/primitives/time.js';
import { SEEDED } from '../support/facts.js';

describe('durations', () => {
  const valid = {
    '90s': 90_000,
    '1h30m': 5_400_000,
    '1.5h': 5_400_000,
    '.5s': 500,
    '0': 0,
    '-1m': -60_000,
    '+5ms': 5,
    '1000µs': 1,
  };
  it("reads Go's spellings", () => {
    for (const [text, ms] of Object.entries(valid)) assert.equal(parseDuration(text), ms, text);
  });

  it('rejects what Go rejects', () => {
    for (const text of ['', '5', '1d', 's', '1 s', ' 1s', '1s ', '1S', '1h-5m', '--1s', '1e3s', '9999999h']) {
      assert.equal(parseDuration(text), undefined, text);
    }
  });

  it('reads back what it prints', () => {
    fc.assert(
      fc.property(fc.nat(1e7), (count) => parseDuration(formatDuration(count * 1000)) === count * 1000),
      SEEDED,
    );
  });

  it('never backs off for more than 30 s', () => {
    const jitter = fc.double({ min: 0, max: 1, noNaN: true });
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 1e6 }), jitter, (attempt, share) => {
        const delayMs = backoffMs(attempt, 1000, share);
        return delayMs >= 750 && delayMs <= 30_000;
      }),
      SEEDED,
    );
  });
});

describe('timestamps', () => {
  it('reads RFC 3339 in any offset', () => {
    for (const text of [
      '2030-01-01T12:00:00Z',
      '2030-01-01T14:00:00.000+02:00',
      '2030-01-01 07:00:00-05:00',
    ]) {
      assert.equal(parseTimestamp(text), Date.UTC(2030, 0, 1, 12), text);
    }
  });

  it('guesses at nothing else', () => {
    for (const text of [
      '',
      '10',
      '10m',
      'tomorrow',
      '2030-01-01',
      '2030-01-01T12:00:00',
      '2030-02-30T12:00:00Z',
      '2030-13-01T12:00:00Z',
    ]) {
      assert.equal(parseTimestamp(text), undefined, text);
    }
  });
});

describe('selectors', () => {
  const labels = { 'mortise.sh/managed': 'true', pool: 'a', blank: '' };
  const cases = {
    'mortise.sh/managed=true': true,
    'pool == a, mortise.sh/managed': true,
    'pool=a,absent': false,
    'pool!=a': false,
    'absent!=a': true,
    'pool in (b, a),!absent': true,
    'pool notin (a,b)': false,
    'blank=': true,
    constructor: false,
  };
  for (const [text, expected] of Object.entries(cases)) {
    it(`${text} ${expected ? 'matches' : 'does not match'}`, () =>
      assert.equal(matches(parseSelector(text), labels), expected));
  }

  it('reads back what it prints', () => {
    for (const selector of Object.keys(cases).map(parseSelector))
      assert.deepEqual(parseSelector(formatSelector(selector)), selector);
  });

  it('rejects a malformed one, and an empty one that would match every Node', () => {
    for (const text of ['', ' ', 'a=b,', '=b', 'a=b=c', 'a in b', 'a in (b', 'a b', 'a/b/c=d', 'a: b']) {
      assert.throws(() => parseSelector(text), { name: 'UserError' }, text);
    }
  });
});

describe('instances', () => {
  it('finds the id in an EC2 providerID and in no other', () => {
    assert.deepEqual(parseProviderId('aws:///us-west-2a/i-0123456789abcdef0'), {
      id: 'i-0123456789abcdef0',
      zone: 'us-west-2a',
    });
    assert.deepEqual(parseProviderId('aws:////i-12345678'), { id: 'i-12345678', zone: '' });
    for (const id of [
      undefined,
      '',
      'gce://p/z/i-12345678',
      'aws:///us-west-2a/abc/fargate-ip-10-0-0-1',
      'aws:///us-west-2a/i-*',
    ]) {
      assert.equal(parseProviderId(id), undefined, id);
    }
  });

  it('takes only an exact tag as proof of the cluster', () => {
    const belongs = (key, value) => evidenceOf(new Map([[key, value]]), { cluster: 'prod' }).isInCluster;
    assert.ok(belongs('kubernetes.io/cluster/prod', 'owned'));
    assert.ok(belongs('eks:cluster-name', 'prod'));
    assert.ok(belongs('eks:eks-cluster-name', 'prod'));
    assert.ok(!belongs('kubernetes.io/cluster/prod-2', 'owned'));
    assert.ok(!belongs('eks:cluster-name', 'prod-2'));
    assert.ok(!belongs('Name', 'prod'));
  });
});

describe("users' text", () => {
  it('reaches a real shell as one word each', () => {
    const words = [...fc.sample(fc.string(), SEEDED), '$(echo no)', "it's", 'a\nb', '`echo no`', '*'];
    const script = words.map((word) => shell`printf '%s\\0' ${word}`).join('\n');
    assert.deepEqual(
      execFileSync('sh', ['-c', script], { encoding: 'utf8' }).split('\0').slice(0, -1),
      words,
    );
  });

  it('cannot make links, HTML or emphasis in Markdown', () => {
    assert.equal(markdownText('[a](http://b) <i> *c*'), '\\[a\\](http\\://b) \\<i\\> \\*c\\*');
    assert.equal(markdownCode('a`b'), '`` a`b ``');
  });

  it('cannot move the cursor or run on', () => {
    assert.equal(oneLine('a\u001b[2J\r\nb\u202ec'), 'a [2J b c');
    assert.equal(oneLine('abcdefgh', 5), 'abcd…');
  });
});
