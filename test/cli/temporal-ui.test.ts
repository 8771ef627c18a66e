import assert from 'node:assert/strict';
import { chromium } from 'playwright-core';
import which from 'which';
import { openShop } from '../../sandbox/shop.js';
import { NO_MINIMUM, orGone, until, useScene } from '../support/scene.js';
import { FULL } from '../support/size.js';

const executablePath =
  process.env.CHROMIUM ??
  ['chromium', 'chromium-browser', 'google-chrome']
    .map((name) => which.sync(name, { nothrow: true }))
    .find(Boolean);

/** Playwright's own limit is 30 s, which a browser that shares its cores can exceed. */
const BROWSER_TIMEOUT_MS = 300_000;
const inBrowser = (what, probe) => until(what, probe, { timeoutMs: BROWSER_TIMEOUT_MS, everyMs: 250 });

(FULL && executablePath ? describe : describe.skip)('the Temporal UI, in a browser @e2e', () => {
  const scene = useScene(['run', NO_MINIMUM]);
  let browser;
  before(async () => (browser = await chromium.launch({ executablePath, timeout: BROWSER_TIMEOUT_MS })));
  after(() => browser?.close());
  after(() => scene.api.delete('/api/v1/namespaces/shop').catch(orGone));

  it('lists a stuck node by each of its attributes, and shows its page as a report in which text stays text', async () => {
    // The scene empties this namespace when the test ends.
    scene.namespace = 'shop';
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
    page.setDefaultTimeout(BROWSER_TIMEOUT_MS);
    // With no GPU, drawing the animation of a running workflow keeps a core busy.
    await page.addInitScript(`{
      const still = new CSSStyleSheet();
      still.replaceSync('*, ::before, ::after { animation: none !important; transition: none !important }');
      document.adoptedStyleSheets = [still];
    }`);
    await page.route(
      (url) => url.hostname !== '127.0.0.1',
      (route) => route.abort(),
    );
    /** Follows a link within the UI, which costs far less than loading the UI again. */
    const follow = (href) =>
      page.evaluate(`{
        const link = Object.assign(document.createElement('a'), { href: ${JSON.stringify(href)} });
        document.querySelector('main').appendChild(link).click();
        link.remove();
      }`);

    // No list is like the one before it, so one that has yet to change cannot pass.
    for (const [query, expected] of [
      ['MortiseCluster="sandbox" AND MortisePhase="Draining"', [stuck, held]],
      [`MortiseInstance="${stuck.instanceId}"`, [stuck]],
      [`MortiseNode="${held.name}"`, [held]],
      ['MortiseBlocker="BudgetUnsatisfiable"', [stuck]],
    ]) {
      const url = `${scene.sandbox.temporalUi}/namespaces/default/workflows?query=${encodeURIComponent(query)}`;
      await (page.url() === 'about:blank' ? page.goto(url) : follow(url));
      await inBrowser(`the list shows ${query}`, async () => {
        const text = await page.locator('table').first().innerText();
        return [stuck, held].every(
          (node) => text.includes(`/node/${node.name}/`) === expected.includes(node),
        );
      });
    }

    async function reportOf(node) {
      await page.goto((await scene.json(['why', node.name])).items[0].workflowUrl);
      // A real click would wait for the page to stop moving.
      await page.getByRole('tab', { name: 'User Metadata' }).dispatchEvent('click');
      return inBrowser('the report is shown', async () => {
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
