// What happens to plain Nodes. Each story ends its own nodes, and returns once they are gone.
import { DeregisterTargetsCommand, RegisterTargetsCommand } from '@aws-sdk/client-elastic-load-balancing-v2';
import { objectPath, workloadManifest } from '../../sandbox/manifests.js';
import { addGroup, HOOK, spotWarning, stateChange } from '../support/interruptions.js';
import { attach, boundVolume, mounting } from '../support/volumes.js';

async function busyNode(stage) {
  const node = await stage.node();
  await Promise.all([
    stage.pod(node, 'a'),
    stage.pod(node, 'b', { priorityClassName: 'system-node-critical' }),
  ]);
  return node;
}

async function guardedNode(stage) {
  const node = await stage.node();
  return { node, openBudget: await stage.guardedPod(node, 'guarded') };
}

async function deleteAndAwait(stage, node) {
  await stage.delete(node);
  await stage.gone('Node', node);
}

async function openLater(stage, { node, openBudget }) {
  await stage.cordoned(node);
  await stage.dawdle();
  await openBudget();
  await stage.gone('Node', node);
}

export const PLAIN_STORIES = {
  async deleted(stage) {
    await deleteAndAwait(stage, await busyNode(stage));
  },

  async budgeted(stage) {
    const guarded = await guardedNode(stage);
    await stage.delete(guarded.node);
    await openLater(stage, guarded);
  },

  async sharingABudget(stage) {
    const nodes = await Promise.all([stage.node(), stage.node(), stage.node()]);
    const labels = { app: 'shared' };
    await Promise.all([...nodes, ...nodes].map((node, index) => stage.pod(node, `app-${index}`, { labels })));
    await stage.budget('shared', 'shared', { minAvailable: 3 });
    await stage.delete(...nodes);
    await stage.dawdle();
    await stage.api.patch(stage.budgetPath('shared'), 'merge', { spec: { minAvailable: 0 } });
    for (const node of nodes) await stage.gone('Node', node);
  },

  async forced(stage) {
    const { node } = await guardedNode(stage);
    const annotations = { 'karpenter.sh/do-not-disrupt': 'true' };
    await stage.pod(node, 'precious', { annotations, terminationGracePeriodSeconds: 2 });
    await stage.delete(node);
    await stage.dawdle();
    stage.company.forcedNodes.push(node.name);
    await stage.annotate(node, { 'mortise.sh/deadline': new Date(Date.now() + 8000).toISOString() });
    await stage.gone('Node', node);
  },

  async held(stage) {
    const node = await busyNode(stage);
    await stage.annotate(node, { 'mortise.sh/hold': 'true' });
    await stage.delete(node);
    await stage.dawdle();
    await stage.annotate(node, { 'mortise.sh/hold': null });
    await stage.gone('Node', node);
  },

  async retired(stage) {
    const node = await busyNode(stage);
    await stage.annotate(node, { 'mortise.sh/retire': 'true' });
    await stage.gone('Node', node);
  },

  async reprieved(stage) {
    const { node, openBudget } = await guardedNode(stage);
    await stage.annotate(node, { 'mortise.sh/retire': 'true' });
    await stage.cordoned(node);
    await stage.dawdle();
    await stage.annotate(node, { 'mortise.sh/retire': null });
    await stage.waitUntil(`${node.name} is uncordoned`, () => !stage.stored('Node', node).spec.unschedulable);
    await openBudget();
    await deleteAndAwait(stage, node);
  },

  async optedOut(stage) {
    const node = await stage.node();
    await stage.patchNode(node, { metadata: { labels: { 'mortise.sh/managed': null } } });
    await stage.waitUntil(`${node.name} is let go`, () => !stage.stored('Node', node).metadata.finalizers);
    stage.company.foreignIds.push(node.instanceId);
    await deleteAndAwait(stage, node);
  },

  async registeredAgain(stage) {
    const stale = await stage.node();
    await stage.sandbox.kubelet.die(stale.name);
    const live = await stage.registerAgain(stale);
    await stage.claimed(live);
    const openBudget = await stage.guardedPod(live, 'guarded');
    await stage.dawdle();
    await deleteAndAwait(stage, stale);
    await stage.delete(live);
    await openLater(stage, { node: live, openBudget });
  },

  async mounted(stage) {
    const node = await stage.node();
    await attach(stage, node, await boundVolume(stage, 'data'));
    await stage.pod(node, 'database', mounting('data'));
    await deleteAndAwait(stage, node);
  },

  async died(stage) {
    const { node } = await guardedNode(stage);
    await stage.terminateExternally(node.instanceId);
    await stage.company.queue.send(stateChange(node, 'shutting-down'));
    await stage.gone('Node', node);
  },

  async reclaimed(stage) {
    const node = await busyNode(stage);
    await stage.company.queue.send(spotWarning(node), 'not JSON', spotWarning(node));
    await stage.gone('Node', node);
  },

  async scaledIn(stage) {
    const { members, scaleIn } = await addGroup(stage, 1, { hooks: [HOOK], timeoutSeconds: 600 });
    const [node] = members;
    const openBudget = await stage.guardedPod(node, 'guarded');
    await scaleIn(node);
    await openLater(stage, { node, openBudget });
  },

  async balanced(stage) {
    const { elb, TargetGroupArn } = stage.company;
    const node = await busyNode(stage);
    const target = { TargetGroupArn, Targets: [{ Id: node.instanceId }] };
    await elb.send(new RegisterTargetsCommand(target));
    await stage.delete(node);
    await openLater(stage, { node, openBudget: () => elb.send(new DeregisterTargetsCommand(target)) });
  },

  async surged(stage) {
    const { namespace } = stage;
    const invite = (node) => stage.patchNode(node, { metadata: { labels: { story: namespace } } });
    const [first, second] = [await stage.node(), await stage.node()];
    const pod = { nodeSelector: { story: namespace } };
    const deployment = workloadManifest('Deployment', 'app', { namespace, replicas: 1, pod });
    deployment.metadata.annotations = { 'mortise.sh/surge': 'true' };
    await invite(first);
    await stage.sandbox.create(deployment);
    await stage.waitUntil('its pod runs', () =>
      stage.company.storage
        .all('Pod')
        .some(({ spec, status }) => spec.nodeName === first.name && status.podIP),
    );
    await stage.budget('app', 'app', { minAvailable: 1 });
    await invite(second);
    await deleteAndAwait(stage, first);
    await stage.api.delete(objectPath(deployment));
    await stage.api.delete(stage.budgetPath('app'));
    await deleteAndAwait(stage, second);
  },
};
