import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { assess } from '../../src/domain/termination/assessment/assess.js';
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
  const files = ['src', 'sandbox'].flatMap((root) =>
    readdirSync(root, { recursive: true }).flatMap((file) => (file.endsWith('.ts') ? join(root, file) : [])),
  );
  const imports = files.flatMap((file) =>
    [...readFileSync(file, 'utf8').matchAll(/(?:from |import\()'(\.[^']*)\.js'/g)].map(([, path]) => [
      file,
      join(dirname(file), `${path}.ts`),
    ]),
  );

  /** `groupOf` says what a file counts as. Imports within one group are left out. */
  function assertNoCycle(groupOf) {
    const edges = imports.map((pair) => pair.map(groupOf)).filter(([from, to]) => from !== to);
    const cleared = new Set();
    function visit(group, path) {
      assert.ok(!path.includes(group), [...path, group].join(' > '));
      if (cleared.has(group)) return;
      for (const [from, to] of edges) if (from === group) visit(to, [...path, group]);
      cleared.add(group);
    }
    for (const file of files) visit(groupOf(file), []);
    assert.ok(cleared.size > 5);
  }
  const folderOf = (depth) => (file) =>
    dirname(file)
      .replace(/^src\//, '')
      .split('/')
      .slice(0, depth)
      .join('/');

  it('has no import cycle, not even of types', () => assertNoCycle((file) => file));
  it('has no two layers that import each other', () => assertNoCycle(folderOf(1)));
  it('has no two folders of a layer that import each other', () => assertNoCycle(folderOf(2)));
  it('has no folder that imports one of its own folders and is imported by it', () => assertNoCycle(dirname));

  it('keeps zod out of the workflows, which import every stage', () =>
    assert.doesNotMatch(readFileSync(WORKFLOW_BUNDLE, 'utf8'), /node_modules\/zod/));
});
