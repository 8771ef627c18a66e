// Pins a format version: node --import tsx/esm test/release/record.ts v3 path/to/dist/cli/main.js
// Run it from a checkout of that release, since the chart, the names and the metrics are read from the source.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { homedir, hostname } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { gzipSync } from 'node:zlib';
import { Client, Connection } from '@temporalio/client';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { workloadManifest } from '../../sandbox/manifests.js';
import { Program } from '../../src/clients/programs/program.js';
import { ofType } from '../support/claim-scene.js';
import { startSandbox } from '../support/hooks.js';
import { PoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { attach, boundVolume } from '../support/volumes.js';
import { callsToUser, catchReplacements, startEndpoints } from './replacements.js';
import { FLAGS, IMAGE, NAMESPACE, takeSnapshot, withRollouts, workflowIdsOf } from './snapshot.js';
import * as surface from './surface.js';
import { checksumsOf, fixtureUrl } from './versions.js';

/** Worker identities and stack traces name the machine. Each mask is as long as its match, as protobuf requires. */
const ANONYMIZE = `
import re, sqlite3, sys
file, pattern = sys.argv[1], re.compile(sys.argv[2].encode())
db = sqlite3.connect(file, isolation_level=None)
db.create_function('mask', 1, lambda blob: pattern.sub(lambda match: b'x' * len(match[0]), blob))
for table, in db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%fts%'").fetchall():
    for column in db.execute(f'PRAGMA table_info({table})').fetchall():
        name = column[1]
        db.execute(f"UPDATE {table} SET {name} = mask({name}) WHERE CASE typeof({name}) WHEN 'blob' THEN {name} != mask({name}) END")
db.executescript('DELETE FROM cluster_membership; PRAGMA wal_checkpoint(TRUNCATE); VACUUM;')
db.close()
`;

const [version = '', path] = process.argv.slice(2);
assert.ok(/^v\d+$/.test(version) && path, 'Pass a version such as v2, and the path of its dist/cli/main.js.');
assert.ok(!existsSync(fixtureUrl(version, '')), `${version} is pinned already, and is never recorded again.`);
const bin = resolve(path);
const scene = new PoolScene();
const sandbox = await startSandbox();
await sandbox.startTemporal();
const dataDir = join(sandbox.folder, 'embedded');
const variables = { ...sandbox.variables, TEMPORAL_ADDRESS: undefined };
const mortise = surface.commandAt(bin, variables);
const steer = (...args) => surface.succeed(mortise, [...args, '--reason=recorded']);
const asText = (lines) => `${[...new Set(lines)].sort().join('\n')}\n`;
const asJson = (value) => `${JSON.stringify(value, undefined, 1)}\n`;

async function startRelease(flags) {
  const ports = ['health', 'metrics', 'temporal', 'temporal-ui'].map((name) => `--${name}-port=0`);
  const release = new Program({
    command: process.execPath,
    args: [bin, 'run', ...FLAGS, ...flags, ...ports, `--data-dir=${dataDir}`],
    env: isolated(variables),
    logFile: join(sandbox.folder, 'release.log'),
  });
  await release.ready(async () => assert.match(release.output(), /"msg":"Started"/));
  const [, address] = /"temporal":"(.*?)"/.exec(release.output());
  const temporal = new Client({ connection: await Connection.connect({ address }) });
  // With the usual retention, Temporal would delete the finished run once the fixture was 30 days old.
  const config = { workflowExecutionRetentionTtl: { seconds: 100 * 365 * 86_400 } };
  await temporal.workflowService.updateNamespace({ namespace: 'default', config });
  return { release, temporal };
}

const marked = (name, text) =>
  until(`${name} has ${text}`, async () =>
    JSON.stringify((await scene.api.get(`/api/v1/nodes/${name}`)).metadata).includes(text),
  );

/** Leaves a Node in each state that `stored-data.test.ts` names. */
async function catchTerminations() {
  const names = 'idle finished held blocked retiring cancelled detaching terminating shutting-down surging';
  const machines = await sandbox.fleet.add(names.split(' '));
  const nodes = Object.fromEntries(machines.map((machine) => [machine.name, machine]));
  for (const { name } of machines) await marked(name, 'mortise.sh/termination');

  for (const name of ['idle', 'finished', 'held']) await scene.pod(nodes[name], name);
  await scene.guardedPod(nodes.blocked, 'blocked');
  await scene.pod(nodes.blocked, 'critical', { priorityClassName: 'system-cluster-critical' });
  for (const name of ['retiring', 'cancelled'])
    await scene.pod(nodes[name], name, { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } });
  await attach(scene, nodes.detaching, await boundVolume(scene, 'data'));
  const when = ({ instanceIds }) => instanceIds.includes(nodes.terminating.instanceId);
  scene.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'deny', when });
  scene.aws.instances.holdShutdown(nodes['shutting-down'].instanceId);

  // No other Node has the label, so the replacement of the surged pod stays Pending.
  await scene.patchNode(nodes.surging, { metadata: { labels: { runs: 'web' } } });
  const pod = { nodeSelector: { runs: 'web' } };
  const web = workloadManifest('Deployment', 'web', { namespace: NAMESPACE, replicas: 1, pod });
  await sandbox.create({
    ...web,
    metadata: { ...web.metadata, annotations: { 'mortise.sh/surge': 'true' } },
  });
  await sandbox.shell(`kubectl -n ${NAMESPACE} rollout status deployment/web`);

  await Promise.all([steer('hold', 'finished'), steer('hold', 'held')]);
  await steer('retire', 'retiring', 'cancelled', '--yes');
  await scene.delete(...machines.filter(({ name }) => !['idle', 'retiring', 'cancelled'].includes(name)));
  await steer('force', 'blocked', '--in=24h', '--yes');
  const awaited = {
    finished: 'Held',
    held: 'Held',
    blocked: 'BudgetUnsatisfiable',
    retiring: 'DoNotDisrupt',
    cancelled: 'DoNotDisrupt',
    detaching: 'VolumeAttached',
    terminating: 'AwsDenied',
    'shutting-down': 'mortise.sh/shutdown-at',
    surging: 'SurgePending',
  };
  for (const [name, text] of Object.entries(awaited)) await marked(name, text);
  await steer('resume', 'finished');
  await until('finished is gone', async () => !(await scene.read(nodes.finished)));
}

/** Resolves to the class that is Ready. */
async function catchClasses() {
  await scene.account.addImage(IMAGE);
  const spec = { amiFamily: 'AL2023', amiSelectorTerms: [{ name: IMAGE, owner: 'self' }] };
  const nodeClass = await scene.addClass(spec, { name: 'default' });
  await scene.ready(nodeClass);
  // Only its ledger knows the name of this one's instance profile.
  scene.aws.faults.inject({ action: 'iam:CreateInstanceProfile', effect: 'deny' });
  const denied = await scene.addClass(spec, { name: 'denied' });
  await scene.statusWhere(denied, ({ InstanceProfileReady }) => InstanceProfileReady.message);
  return nodeClass;
}

/** Leaves a NodePool or a NodeClaim in each state that `stored-data.test.ts` names. */
async function catchLaunches(nodeClass) {
  sandbox.kubelet.bootOutcome = () => 'ready';
  const rolling = await scene.addPool(nodeClass, { replicas: 2 }, {}, 'rolling');
  const halted = await scene.addPool(
    nodeClass,
    { replicas: 1 },
    { requirements: [ofType('c5.large')] },
    'halted',
  );
  const deleted = await scene.claim(nodeClass, {}, { name: 'deleted' });
  await Promise.all([scene.steady(rolling, 2), scene.steady(halted, 1)]);

  const { node } = await scene.running(deleted);
  await scene.guardedPod(node, 'deleted');
  await scene.deleteClaim(deleted);
  await marked(node.name, 'BudgetUnsatisfiable');

  sandbox.kubelet.bootOutcome = () => 'absent';
  scene.aws.fleets.refusal = ({ instanceType }) =>
    instanceType === 'c5.large' ? 'InsufficientInstanceCapacity' : undefined;
  for (const pool of [rolling, halted])
    await scene.editPool(pool, { template: { metadata: { labels: { version: '2' } } } });
  await scene.poolCondition(halted, 'RolloutBlocked', 'RolloutHalted');
  await scene.steady(halted, 1);
  await until('the replacement is launched', async () =>
    (await scene.claimsOf(rolling)).some(({ status }) => status.providerID && !status.nodeName),
  );

  // While EC2 shows no instance by its claim's tag, the release cannot learn what became of a request.
  scene.aws.faults.inject({
    action: 'ec2:DescribeInstances',
    when: ({ body }) => body.includes('nodeclaim-uid'),
    effect: { status: 200, body: '<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>' },
  });
  for (const [name, effect] of Object.entries({ 'reply-lost': 'lose-reply', 'request-lost': 'outage' })) {
    scene.aws.faults.inject({ action: 'ec2:CreateFleet', effect, when: ({ body }) => body.includes(name) });
    const { uid } = await scene.claim(nodeClass, {}, { name });
    await until(`${name} has no answer`, () =>
      scene.aws.calls.some(({ token, outcome }) => token?.startsWith(uid) && outcome === 'lost'),
    );
  }
}

async function record() {
  await Promise.all([
    scene.account.furnish(),
    scene.useCrds(withRollouts(`${process.execPath} ${bin} crds`)),
  ]);
  await sandbox.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACE } });
  const endpoints = await startEndpoints(scene);
  const { release, temporal } = await startRelease(endpoints.flags);
  const nodeClass = await catchClasses();
  await catchReplacements(scene, mortise, nodeClass, endpoints);
  // The terminations go last, so that Temporal's cache has the new retention before the run of `finished` ends.
  await catchLaunches(nodeClass);
  await catchTerminations();

  const output = await surface.outputLines(mortise, scene);
  output.push(...(await surface.rolloutOutputLines(mortise)));
  const history = await surface.jsonOf(mortise, ['history', 'finished']);
  const ids = workflowIdsOf(await takeSnapshot(scene));
  const names = await surface.temporalLines(temporal, Object.values(ids));
  const { runId } = await temporal.workflow.getHandle(ids.node).describe();
  const calls = asJson(await callsToUser(scene, endpoints, temporal));
  assert.equal(await release.stop(60_000), 0);
  const snapshot = asJson({ blockedRunId: runId, ...(await takeSnapshot(scene)) });

  const folders = [resolve(bin, '../../..'), process.cwd(), sandbox.folder, homedir()];
  // A worker's identity is `pid@host`, and the server names its own sticky task queues `host:uuid`.
  const hosts = [`(?<=@)${hostname()}`, `${hostname()}(?=:[0-9a-f]{8}-)`];
  const machine = [...folders.map((folder) => `${folder}/`), ...hosts].join('|');
  const file = join(dataDir, 'temporal.db');
  execFileSync(join(dirname(sandbox.kubectl), 'python'), ['-I', '-c', ANONYMIZE, file, machine]);
  for (const text of [snapshot, calls, readFileSync(file, 'latin1')])
    assert.equal(new RegExp(machine).exec(text)?.[0], undefined, 'A fixture names this machine.');

  const offline = surface.commandAt(bin);
  return {
    'commands.txt': asText(await surface.commandLines(offline, await surface.discoverChoices(offline))),
    'crds.txt': asText(await surface.crdLines(offline)),
    'chart.txt': asText(surface.chartLines()),
    'names.txt': asText(surface.nameLines()),
    'metrics.txt': asText(surface.metricLines()),
    'output.txt': asText(output),
    'temporal.txt': asText(names),
    'history.json': asJson(history),
    'calls.json': calls,
    'snapshot.json': snapshot,
    'temporal.db.gz': gzipSync(readFileSync(file), { level: 9 }),
  };
}

Object.assign(scene, { sandbox, namespace: NAMESPACE });
scene.aws.instances.shutdownMs = 200;
const fixtures = await record().finally(() => sandbox.stop());
mkdirSync(fixtureUrl(version, ''));
for (const [name, content] of Object.entries(fixtures)) writeFileSync(fixtureUrl(version, name), content);
writeFileSync(fixtureUrl(version, 'SHA256SUMS'), `${checksumsOf(version).join('\n')}\n`);
process.exit();
