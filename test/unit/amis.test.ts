import assert from 'node:assert/strict';
import fc from 'fast-check';
import { chooseAmis, lookUpAlias } from '../../src/domain/node-class/amis.js';
import { NOW, SEEDED } from '../support/facts.js';

const candidate = (id, fields = {}) => ({
  image: { id, name: 'image', architecture: 'x86_64', createdAtMs: 1000, ...fields },
});
const chosen = (...candidates) => chooseAmis(candidates, NOW).amis.map(({ id }) => id);

describe('choosing AMIs', () => {
  const cases = {
    'a live image beats a newer deprecated one': [{ createdAtMs: 9000, deprecatedAtMs: NOW }, {}],
    'a deprecation still ahead does not count': [{}, { createdAtMs: 9000, deprecatedAtMs: NOW + 1 }],
    'the newer of two deprecated images wins': [
      { deprecatedAtMs: 1 },
      { createdAtMs: 9000, deprecatedAtMs: 1 },
    ],
    'a missing date is oldest': [{ createdAtMs: undefined, name: 'z' }, {}],
    'within one second the greater name wins': [{ createdAtMs: 1900, name: 'a' }, { name: 'b' }],
    'an architecture that Kubernetes lacks is dropped': [{ architecture: 'x86_64_mac' }, {}],
  };
  for (const [rule, [loser, winner]] of Object.entries(cases)) {
    it(rule, () =>
      assert.deepEqual(chosen(candidate('ami-a', loser), candidate('ami-b', winner)), ['ami-b']),
    );
  }

  it('says when a chosen image becomes deprecated', () => {
    const candidates = [
      candidate('ami-a', { deprecatedAtMs: NOW + 1 }),
      candidate('ami-b', { createdAtMs: 9000, deprecatedAtMs: NOW + 5 }),
    ];
    assert.equal(chooseAmis(candidates, NOW).changesAtMs, NOW + 5);
  });

  it('always has an image for each architecture, live if any is, whatever order EC2 answers in', () => {
    const images = fc.array(
      fc.record({
        architecture: fc.constantFrom('x86_64', 'arm64'),
        createdAtMs: fc.nat(5000),
        deprecatedAtMs: fc.constantFrom(undefined, NOW - 1, NOW + 1),
      }),
    );
    fc.assert(
      fc.property(images, (all) => {
        const candidates = all.map((fields, index) => candidate(`ami-${index}`, fields));
        const { amis } = chooseAmis(candidates, NOW);
        assert.deepEqual(chooseAmis(candidates.toReversed(), NOW).amis, amis);
        assert.equal(amis.length, new Set(all.map(({ architecture }) => architecture)).size);
        for (const { id, deprecated } of amis) {
          const peers = all.filter(({ architecture }) => architecture === all[id.slice(4)].architecture);
          assert.equal(
            deprecated,
            peers.every(({ deprecatedAtMs }) => deprecatedAtMs < NOW),
          );
        }
      }),
      SEEDED,
    );
  });
});

describe('aliases', () => {
  const paths = (alias, minor) => lookUpAlias(alias, minor).parameters.map(({ name }) => name);

  it('finds AL2 up to Kubernetes 1.32', () => {
    assert.deepEqual(paths('al2@v20240625', 32), [
      '/aws/service/eks/optimized-ami/1.32/amazon-linux-2/amazon-eks-node-1.32-v20240625/image_id',
      '/aws/service/eks/optimized-ami/1.32/amazon-linux-2-arm64/amazon-eks-arm64-node-1.32-v20240625/image_id',
      '/aws/service/eks/optimized-ami/1.32/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20240625/image_id',
    ]);
    assert.ok(lookUpAlias('al2@latest', 33).unsupported);
  });

  it("drops the v of Bottlerocket's version", () => {
    assert.equal(
      paths('bottlerocket@v1.20.4', 34)[0],
      '/aws/service/bottlerocket/aws-k8s-1.34/x86_64/1.20.4/image_id',
    );
  });

  it('finds Windows 2025 from Kubernetes 1.35', () => {
    assert.ok(lookUpAlias('windows2025@latest', 34).unsupported);
    assert.deepEqual(lookUpAlias('windows2025@latest', 35).parameters[0].variants, [
      { windowsBuild: '10.0.26100' },
    ]);
  });
});
