import assert from 'node:assert/strict';
import fc from 'fast-check';
import { policyDocument, serviceStatements } from '../../src/domain/iam/policy.js';
import { splitPolicy } from '../../src/domain/iam/policy-parts.js';
import { stackPolicies } from '../../src/domain/iam/stack.js';
import { SEEDED } from '../support/facts.js';
import { ANYWHERE, inRegion, OPTIONAL_FEATURES } from '../support/iam-features.js';

const LIMIT = 6144;
const jsonParts = (place) => (features) => splitPolicy(serviceStatements(features, place));
const stackParts = (features) => [...stackPolicies(features).values()];

/**
 * The lengths of the first release's policy in own mode, for cluster `c`, role `r` and each of `OPTIONAL_FEATURES`. Each
 * further character of the cluster's name added 12. The stack's are for us-east-1, where it was shortest.
 */
const RELEASED = {
  'JSON for any region': [jsonParts(ANYWHERE), [4342, 4430, 4628, 4716, 4486, 4574, 4772, 4860]],
  'JSON for one region': [jsonParts(inRegion('us-east-1')), [4635, 4723, 4921, 5009, 4787, 4875, 5073, 5161]],
  'a stack': [stackParts, [4855, 4943, 5141, 5229, 5018, 5106, 5304, 5392]],
};

const DEPLOYMENTS = [
  { Partition: 'aws', Region: 'ap-southeast-2', URLSuffix: 'amazonaws.com' },
  { Partition: 'aws-us-gov', Region: 'us-gov-west-1', URLSuffix: 'amazonaws.com' },
  { Partition: 'aws-cn', Region: 'cn-northwest-1', URLSuffix: 'amazonaws.com.cn' },
  { Partition: 'aws-iso-f', Region: 'us-isof-south-1', URLSuffix: 'csp.hci.ic.gov' },
].map((place) => ({ ...place, AccountId: '111122223333' }));

function assertFits(part) {
  for (const variables of DEPLOYMENTS) {
    const text = JSON.stringify(policyDocument(part)).replace(
      /\$\{AWS::(\w+)\}/g,
      (_all, name) => variables[name],
    );
    assert.ok(text.length <= LIMIT, `${text.length} characters in ${variables.Region}`);
  }
}

describe("a policy's size", () => {
  for (const [format, [partsOf, lengths]] of Object.entries(RELEASED))
    it(`stays one document wherever the first release's fitted, even with no character to spare: ${format}`, () => {
      for (const [index, optional] of OPTIONAL_FEATURES.entries())
        for (const nameLength of [1, 30, 60]) {
          const spare = LIMIT - lengths[index] - 12 * (nameLength - 1);
          const [clusterName, role] = ['c'.repeat(nameLength), 'r'.repeat(1 + spare)];
          // The first release did not read target groups unless it was asked to.
          const features = { ...optional, awaitLoadBalancers: true };
          const parts = partsOf({ ...features, karpenterApi: 'own', clusterName, nodeRoles: [role] });
          assert.equal(parts.length, 1, JSON.stringify({ ...optional, nameLength }));
          assertFits(parts[0]);
        }
    });

  it("keeps a stack's own partition and account in its ARNs while there is room", () => {
    const parts = stackParts({ ...OPTIONAL_FEATURES.at(-1), karpenterApi: 'own', clusterName: 'prod' });
    assert.deepEqual(parts.flat().at(-2).Resource, [
      'arn:${AWS::Partition}:iam::${AWS::AccountId}:role/KarpenterNodeRole-prod',
    ]);
  });

  it('fits in every part and keeps every role, for any name and up to 300 roles', () =>
    fc.assert(
      fc.property(
        fc.constantFrom(stackParts, jsonParts(ANYWHERE), jsonParts(inRegion('ap-southeast-2'))),
        fc.constantFrom(...OPTIONAL_FEATURES),
        fc.integer({ min: 1, max: 100 }),
        fc.array(fc.integer({ min: 1, max: 60 }), { minLength: 1, maxLength: 300, size: 'max' }),
        (partsOf, optional, nameLength, roleLengths) => {
          const nodeRoles = roleLengths.map((length, index) => 'r'.repeat(length) + index);
          const parts = partsOf({
            ...optional,
            karpenterApi: 'own',
            clusterName: 'c'.repeat(nameLength),
            nodeRoles,
          });
          parts.forEach(assertFits);
          assert.deepEqual(JSON.stringify(parts).match(/(?<=:role\/)\w+/g), nodeRoles);
        },
      ),
      { ...SEEDED, numRuns: 30 },
    ));
});
