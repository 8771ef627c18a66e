import assert from 'node:assert/strict';
import { Findings } from '../../src/domain/preflight/report.js';

function rowsOf(...causes) {
  const findings = new Findings();
  for (const [workload, kind, audience] of causes)
    findings.add({ verdict: 'risky', namespace: 'shop', workload, kind, audience, message: 'Down.' }, 'node');
  return findings.sorted().findings.map(({ workload, kind, message }) => [workload, kind, message]);
}

describe("the pre-flight's rows", () => {
  for (const kind of ['SingleReplica', 'AllReplicasOnOneNode'])
    it(`give a webhook one row in place of ${kind}, which comes first if it takes traffic from outside`, () => {
      const rows = rowsOf(
        ['api', kind, 'cluster'],
        ['certificates', kind, 'cluster'],
        ['certificates', 'WebhookDown', 'api-server'],
        ['ingress', kind, 'outside'],
        ['ingress', 'WebhookDown', 'api-server'],
      );
      assert.deepEqual(rows, [
        ['ingress', 'WebhookDown', 'Down. It also takes traffic from outside the cluster, which would stop.'],
        ['certificates', 'WebhookDown', 'Down.'],
        ['api', kind, 'Down.'],
      ]);
    });
});
