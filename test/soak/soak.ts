// Random work under random faults, and the checker's verdict on it.
import { CreateVpcCommand } from '@aws-sdk/client-ec2';
import {
  CreateTargetGroupCommand,
  ElasticLoadBalancingV2Client,
} from '@aws-sdk/client-elastic-load-balancing-v2';
import fc from 'fast-check';
import { messageOf } from '../../src/domain/primitives/errors.js';
import { ApiProxy } from '../support/api-proxy.js';
import { OWN } from '../support/class-scene.js';
import { HOOK, hookEvent, TestQueue } from '../support/interruptions.js';
import { leastPrivilege } from '../support/least-privilege.js';
import { until } from '../support/scene.js';
import { Webhook } from '../support/webhook.js';
import { addBystanders } from './bystanders.js';
import { FOREIGN, isSettled, violationsIn } from './checker.js';
import { Recorder } from './evidence.js';
import { GROUP_STORIES } from './group-stories.js';
import { HOOK_STORIES, startHook } from './hook-stories.js';
import { OTHER_ROLE, OWN_STORIES } from './own-stories.js';
import { PLAIN_STORIES } from './plain-stories.js';
import { Saboteur } from './saboteur.js';
import { makePatient, Stage } from './stage.js';
import { TEARDOWN_STORIES } from './teardown-stories.js';
import { watchWorkflowTypes } from './workflows-seen.js';

const STORIES = { ...PLAIN_STORIES, ...OWN_STORIES, ...GROUP_STORIES, ...HOOK_STORIES, ...TEARDOWN_STORIES };
export const STORY_COUNT = Object.keys(STORIES).length;
const SETTLE_TIMEOUT_MS = 5 * 60_000;
const FLAGS = [
  OWN,
  '--min-drain-time=1s',
  '--max-retiring=10',
  '--interruption-queue=soak',
  `--lifecycle-hook=${HOOK}`,
  '--await-load-balancers',
  '--repair-after=5s',
  '--status-check-interval=10s',
  '--resync-interval=10s',
  '--launch-template-ttl=10s',
  '--sweep-interval=15s',
  // Past a story's patience. Giving up on a launch that faults keep failing is right, but no story expects it.
  '--launch-timeout=10m',
];

/** Every story once, in a random order, and then again. */
function* castingOf(seed) {
  const names = Object.keys(STORIES);
  const round = fc.tuple(
    fc.shuffledSubarray(names, { minLength: names.length }),
    fc.array(fc.nat(5000), { minLength: names.length, maxLength: names.length }),
  );
  let count = 0;
  for (const [order, dawdles] of fc.sample(fc.noBias(round), { seed, numRuns: 10_000 }))
    for (const [index, name] of order.entries())
      yield { name, namespace: `s${++count}`, dawdleMs: dawdles[index] };
}

async function gatherCompany(sandbox) {
  const company = { sandbox, forcedNodes: [] };
  const stage = new Stage(company, 'resident');
  await stage.prepare(sandbox);
  const recorder = new Recorder(stage);
  await recorder.start();
  makePatient(sandbox.api);
  sandbox.aws.instances.shutdownMs = 1500;
  await sandbox.account.addRole(OTHER_ROLE);

  const queue = await TestQueue.create(sandbox, 'soak');
  sandbox.aws.hooks.on('action', (action) => void queue.send(hookEvent(action)));
  const elb = new ElasticLoadBalancingV2Client(sandbox.account.config);
  const { Vpc } = await sandbox.account.ec2.send(new CreateVpcCommand({ CidrBlock: '10.1.0.0/16' }));
  const { TargetGroups } = await elb.send(
    new CreateTargetGroupCommand({ Name: 'soak', VpcId: Vpc.VpcId, Protocol: 'TCP', Port: 80 }),
  );
  const [{ TargetGroupArn }] = TargetGroups;
  Object.assign(company, { storage: recorder.storage, queue, elb, TargetGroupArn });
  return { company, recorder, stage };
}

/** `lanes` stories run at once for as long as the schedule lasts. */
export async function soak(sandbox, { seed, schedule, lanes, report }) {
  const { company, recorder, stage } = await gatherCompany(sandbox);
  const [webhook, proxy] = [await Webhook.install(sandbox), await ApiProxy.start(sandbox)];
  const credentials = await leastPrivilege(sandbox, FLAGS, { KUBECONFIG: proxy.kubeconfig });
  company.hook = await startHook(stage);
  const workflows = watchWorkflowTypes(sandbox);
  const saboteur = new Saboteur(sandbox, [...FLAGS, company.hook.flag], credentials, { webhook, proxy });
  await saboteur.hire();
  const outside = new Stage(company, FOREIGN);
  await outside.begin();
  company.foreignIds = await addBystanders(outside);
  company.nodeClass = await stage.addClass();
  await stage.isReady('EC2NodeClass', company.nodeClass);

  const casting = castingOf(seed);
  const [told, unfinished] = [[], []];
  let isOver = false;
  async function tell({ name, namespace, dawdleMs }) {
    const own = new Stage(company, namespace, dawdleMs);
    const startedAtMs = Date.now();
    try {
      await own.begin();
      await STORIES[name](own);
      told.push({ name, tookMs: Date.now() - startedAtMs });
    } catch (error) {
      unfinished.push(`nothing stuck: story ${name} in ${namespace}: ${messageOf(error)}`);
      report(unfinished.at(-1));
    }
  }
  async function tellStories() {
    while (!isOver) await tell(casting.next().value);
  }
  const ticker = setInterval(
    () => report(`${told.length} stories told, ${saboteur.struck.length} faults`),
    60_000,
  );
  await Promise.all([
    // It launches under the faults, and stays, so that there are claims to count instances for.
    stage.addPool(company.nodeClass, { replicas: 3 }),
    saboteur.carryOut(schedule).finally(() => (isOver = true)),
    ...Array.from({ length: lanes }, tellStories),
  ]).finally(() => clearInterval(ticker));
  // A wipe can take a workflow's only run before anyone has seen it. No wipe comes after this point.
  if ((await workflows.unseen()).length > 0)
    await Promise.all(
      Object.keys(STORIES).map((name, index) => tell({ name, namespace: `again${index}`, dawdleMs: 0 })),
    );

  const { foreignIds, forcedNodes } = company;
  const gather = async () => ({ ...(await recorder.evidence()), foreignIds, forcedNodes });
  const patience = { timeoutMs: SETTLE_TIMEOUT_MS, everyMs: 2000 };
  await until('all is settled', async () => isSettled(await gather()), patience).catch(
    () => 'the checker says how',
  );
  const evidence = await gather();
  recorder.stop();
  proxy.stop();
  company.hook.receiver.stop();
  return {
    told,
    struck: saboteur.struck,
    workflowsNotRun: await workflows.stop(),
    ended: evidence.changes
      .filter(({ gone, object }) => gone && object.metadata.finalizers)
      .map(({ kind }) => kind),
    violations: [...violationsIn(evidence), ...unfinished, ...saboteur.crashes],
  };
}
