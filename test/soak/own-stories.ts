// What happens to Karpenter's objects in own mode.
import { NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { readyStatusOf } from './stage.js';

export const OTHER_ROLE = 'OtherNodeRole';

async function runningClaim(stage, nodeClass = stage.company.nodeClass) {
  const claim = await stage.claim(nodeClass);
  const node = { name: (await stage.isReady('NodeClaim', claim)).nodeName };
  await stage.pod(node, 'app');
  return { claim, node };
}

function claimsOf(stage, pool) {
  return stage.company.storage
    .all('NodeClaim')
    .filter(({ metadata }) => metadata.labels?.['karpenter.sh/nodepool'] === pool.name);
}

function filled(stage, pool, count, isCurrent = () => true) {
  return stage.waitUntil(`${pool.name} has ${count} current claims`, () => {
    const claims = claimsOf(stage, pool);
    return claims.length === count && claims.every((claim) => readyStatusOf(claim) && isCurrent(claim));
  });
}

const isNew = ({ metadata }) => metadata.labels.version === 'new';

/** A rollout is launches and terminations in a row, and each gets the time of one step. */
async function replaced(stage, pool, replicas) {
  const count = (predicate) => claimsOf(stage, pool).filter(predicate).length;
  for (let done = 1; done <= replicas; done++) {
    await stage.waitUntil(
      `${pool.name} has ${done} new claims Ready`,
      () => count((claim) => isNew(claim) && readyStatusOf(claim)) >= done,
    );
    await stage.waitUntil(
      `${pool.name} has lost ${done} old claims`,
      () => count((claim) => !isNew(claim)) <= replicas - done,
    );
  }
  await filled(stage, pool, replicas, isNew);
}

async function removePool(stage, pool) {
  await stage.api.delete(`${NODE_POOLS.path}/${pool.name}`);
  await filled(stage, pool, 0);
  await stage.gone('NodePool', pool);
}

export const OWN_STORIES = {
  async claimDeleted(stage) {
    const { claim } = await runningClaim(stage);
    await stage.deleteClaim(claim);
    await stage.gone('NodeClaim', claim);
  },

  async claimsNodeDeleted(stage) {
    const { claim, node } = await runningClaim(stage);
    await stage.delete(node);
    await stage.gone('NodeClaim', claim);
  },

  async launchAbandoned(stage) {
    const claim = await stage.claim(stage.company.nodeClass);
    await stage.dawdle();
    await stage.deleteClaim(claim);
    await stage.gone('NodeClaim', claim);
  },

  async classAbandoned(stage) {
    const nodeClass = await stage.addClass();
    await stage.dawdle();
    await stage.deleteClass(nodeClass);
    await stage.gone('EC2NodeClass', nodeClass);
  },

  async classTornDown(stage) {
    const nodeClass = await stage.addClass();
    await stage.isReady('EC2NodeClass', nodeClass);
    const { claim } = await runningClaim(stage, nodeClass);
    await stage.editClass(nodeClass, { role: OTHER_ROLE });
    await stage.dawdle();
    await stage.deleteClass(nodeClass);
    await stage.deleteClaim(claim);
    await stage.gone('EC2NodeClass', nodeClass);
  },

  async rolledOut(stage) {
    const pool = await stage.addPool(stage.company.nodeClass, { replicas: 2 });
    await filled(stage, pool, 2);
    const removeService = await stage.service('web', { 'karpenter.sh/nodepool': pool.name });
    await stage.editPool(pool, { template: { metadata: { labels: { version: 'new' } } } });
    await replaced(stage, pool, 2);
    await removeService();
    await removePool(stage, pool);
  },

  async expired(stage) {
    const pool = await stage.addPool(stage.company.nodeClass, { replicas: 1 }, { expireAfter: '10s' });
    await stage.waitUntil(`${pool.name} has replaced a claim`, () =>
      claimsOf(stage, pool).some(({ metadata }) =>
        /It expired.*has replaced it/.test(metadata.annotations['mortise.sh/deleted-because']),
      ),
    );
    await removePool(stage, pool);
  },

  async badImage(stage) {
    const [good, bad] = [
      await stage.account.addImage(`${stage.namespace}-good`),
      await stage.account.addImage(`${stage.namespace}-bad`),
    ];
    stage.sandbox.kubelet.crashingImages.set(bad, '0s');
    const nodeClass = await stage.addClass({ amiFamily: 'AL2023', amiSelectorTerms: [{ id: good }] });
    const pool = await stage.addPool(nodeClass, { replicas: 2 });
    await filled(stage, pool, 2);
    const removeService = await stage.service('web', { 'karpenter.sh/nodepool': pool.name });

    await stage.editClass(nodeClass, { amiSelectorTerms: [{ id: bad }] });
    await stage.waitUntil(`${pool.name} has halted`, () =>
      /PodsCrashing/.test(stage.stored('NodePool', pool).metadata.annotations['mortise.sh/halted']),
    );
    await stage.editPool(pool, { replicas: 3 });
    await filled(stage, pool, 3, ({ status }) => status.imageID === good);
    await removeService();
    await removePool(stage, pool);
    await stage.deleteClass(nodeClass);
    await stage.gone('EC2NodeClass', nodeClass);
  },

  async poolRepaired(stage) {
    const pool = await stage.addPool(stage.company.nodeClass, { replicas: 1 });
    await filled(stage, pool, 1);
    const [{ metadata, status }] = claimsOf(stage, pool);
    await stage.sandbox.kubelet.report(status.nodeName, { type: 'KernelReady', status: 'False' });
    await stage.gone('NodeClaim', metadata);
    await filled(stage, pool, 1);
    await removePool(stage, pool);
  },
};
