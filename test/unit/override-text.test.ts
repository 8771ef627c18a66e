import assert from 'node:assert/strict';
import { describeOverride } from '../../src/domain/termination/step.js';

describe("an override in a node's history", () => {
  it('names the time and the person of a command', () => {
    assert.equal(
      describeOverride({ action: 'hold', atMs: 0, by: 'admin', reason: 'INC-1' }),
      '1970-01-01T00:00:00Z: hold, by admin: INC-1',
    );
  });

  it("does not put a rollout's own annotation down to an unknown person", () => {
    assert.equal(
      describeOverride({ action: 'retire', reason: 'Replaced by rollout patch' }),
      'retire, from an annotation or a setting: Replaced by rollout patch',
    );
  });
});
