import assert from 'node:assert/strict';
import { chromium } from 'playwright-core';
import which from 'which';
import { openShop } from '../../sandbox/shop.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { FULL } from '../support/size.js';

const executablePath =
  process.env.CHROMIUM ??
  ['chromium', 'chromium-browser', 'google-chrome']
    .map((name) => which.sync(name, { nothrow: true }))
    .find(Boolean);

(FULL && executablePath ? describe : describe.skip)('the Temporal UI, in a browser @e2e', () => {
  const scene = useScene(['run', NO_MINIMUM], { alone: true });
  let browser;
  before(async () => (browser = await chromium.launch({ executablePath })));
  after(() => browser?.close());

  it('lists a stuck node by each of its attributes, and shows its page as a report in which text stays text', async () => {
    const [stuck, held] = await openShop(scene.sandbox, new AbortController().signal);
    await until(
      'they are claimed',
      async () => (await scene.read(stuck)).finalizers.length && (await scene.read(held)).finalizers.length,
    );
    await scene.ok('retire', stuck.name, '--yes', '--reason', 'kernel upgrade');
    await scene.blockedBy(stuck, 'BudgetUnsatisfiable');
    const hostile = '<img src=x> [link](http://127.0.0.1/x) **bold**';
    await scene.ok('hold', held.name, '--reason', hostile);
    await scene.delete(held);
    await scene.blockedBy(held, 'Held');

    const page = await browser.newPage({ viewport: { width: 1280, height: 1000 } });
    await page.route(
      (url) => url.hostname !== '127.0.0.1',
      (route) => route.abort(),
    );
    for (const [query, expected] of [
      ['MortiseCluster="sandbox" AND MortisePhase="Draining"', [stuck, held]],
      [`MortiseNode="${held.name}"`, [held]],
      [`MortiseInstance="${stuck.instanceId}"`, [stuck]],
      ['MortiseBlocker="BudgetUnsatisfiable"', [stuck]],
    ]) {
      await page.goto(
        `${scene.sandbox.temporalUi}/namespaces/default/workflows?query=${encodeURIComponent(query)}`,
      );
      await until(`the list shows ${query}`, async () => {
        const text = await page.locator('table').first().innerText();
        return [stuck, held].every(
          (node) => text.includes(`/node/${node.name}/`) === expected.includes(node),
        );
      });
    }

    async function reportOf(node) {
      await page.goto((await scene.json(['why', node.name])).items[0].workflowUrl);
      await page.getByRole('tab', { name: 'User Metadata' }).click();
      return until('the report is shown', async () => {
        for (const frame of page.frames().slice(1))
          if ((await frame.locator('body').innerText()).includes('Timeline')) return frame.locator('body');
      });
    }
    const plain = await reportOf(held);
    assert.ok((await plain.innerText()).includes(hostile));
    assert.equal(await plain.locator('img, a').count(), 0);

    const report = await reportOf(stuck);
    assert.deepEqual(await report.locator('h4').allInnerTexts(), ['Blocked by', 'Overrides', 'Timeline']);
    assert.match(
      await report.innerText(),
      /Draining: node node-1.*Trigger: The node was retired.*PDB shop\/checkout.*kubectl -n shop annotate deployment.*Undo.*Evicted: shop\/web.*mortise hold node-1/s,
    );
    if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
  });
});
