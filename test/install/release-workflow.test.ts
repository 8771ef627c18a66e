import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { install } from '../../src/clients/programs/conda.js';
import { runTool } from '../support/chart.js';

describe('the release workflow', () => {
  const text = readFileSync('.github/workflows/release.yml', 'utf8');
  const { on, permissions, jobs } = parse(text);
  const steps = Object.values(jobs).flatMap((job) => job.steps);
  const byJob = (read) => Object.fromEntries(Object.entries(jobs).map(([name, job]) => [name, read(job)]));

  it('passes actionlint and ShellCheck, which do find a mistake that is put into it', async () => {
    const bin = await install({ name: 'shellcheck', packages: ['shellcheck'] }, { report: console.error });
    const args = ['-oneline', `-shellcheck=${join(bin, 'shellcheck')}`, '-'];
    const findingsIn = (input) =>
      runTool('actionlint=1.7.12', 'actionlint', args, { input }).catch(
        ({ stdout, message }) => stdout || message,
      );

    assert.equal(await findingsIn(text), '');
    assert.match(await findingsIn(text.replace('needs: image', 'needs: imgae')), /imgae/);
    assert.match(await findingsIn(text.replace('push "$image"', 'push $image')), /SC2086/);
  });

  it('publishes only from a tag, after the checks, and gives each job only the permissions that it needs', () => {
    assert.deepEqual([Object.keys(on), Object.keys(on.push), permissions], [['push'], ['tags'], {}]);
    assert.deepEqual(
      byJob((job) => [job.needs, job.permissions]),
      {
        check: [undefined, { contents: 'read' }],
        image: ['check', { contents: 'read', packages: 'write' }],
        chart: ['image', { contents: 'read', packages: 'write' }],
        package: ['chart', { contents: 'read', 'id-token': 'write' }],
      },
    );
  });

  it('expands no expression in a script, and pins each action to a commit', () => {
    for (const { run, uses } of steps)
      if (uses) assert.match(uses, /^actions\/[\w-]+@[0-9a-f]{40}$/);
      else assert.doesNotMatch(run, /\$\{\{/);
  });

  it('refuses a tag that is not the version of the package and the chart', () => {
    const { version } = JSON.parse(readFileSync('package.json', 'utf8'));
    const { run } = jobs.check.steps.find((step) => step.run?.includes('GITHUB_REF_NAME'));
    const statusOf = (tag) =>
      spawnSync('bash', ['-ec', run], { env: isolated({ GITHUB_REF_NAME: tag }) }).status;
    assert.deepEqual([statusOf(`v${version}`), statusOf('v99.0.0')], [0, 1]);
  });
});
