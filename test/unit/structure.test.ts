import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { assess } from '../../src/domain/termination/assess.js';
import { WORKFLOW_BUNDLE } from '../../src/workers/paths.js';
import { aCordonedNode, aDeletedNode, aPod, factsOf, NOW } from '../support/facts.js';

describe("a termination's assessment", () => {
  it('cordons, drains, terminates and removes the finalizer, in that order', () => {
    const facts = factsOf({ node: aDeletedNode(), pods: [aPod()], policy: { minDrainMs: 0 } });
    const effects = {
      cordon: () => (facts.node = aCordonedNode()),
      'remove-pods': () => (facts.pods = []),
      record: ({ progress }) => Object.assign(facts.node.progress, progress),
      terminate: () => (facts.instance = { state: 'terminated', inCluster: true }),
    };
    const actions = [assess(facts, NOW).action];
    while (effects[actions.at(-1).type]) {
      effects[actions.at(-1).type](actions.at(-1));
      actions.push(assess(facts, NOW).action);
    }
    assert.equal(
      actions.map(({ type }) => type).join(' '),
      'cordon remove-pods record terminate remove-finalizer',
    );
  });
});

describe('the source', () => {
  it('has no import cycle, not even of types', () => {
    const importsOf = (file) =>
      [...readFileSync(file, 'utf8').matchAll(/from '(\.[^']*)\.js'/g)].map(([, path]) =>
        join(dirname(file), `${path}.ts`),
      );
    const cleared = new Set();
    function visit(file, path) {
      assert.ok(!path.includes(file), [...path, file].join(' > '));
      if (cleared.has(file)) return;
      for (const imported of importsOf(file)) visit(imported, [...path, file]);
      cleared.add(file);
    }
    for (const file of readdirSync('src', { recursive: true }))
      if (file.endsWith('.ts')) visit(join('src', file), []);
    assert.ok(cleared.size > 100);
  });

  it('keeps zod out of the workflows, which import every stage', () =>
    assert.doesNotMatch(readFileSync(WORKFLOW_BUNDLE, 'utf8'), /node_modules\/zod/));
});
