// Ways to wait for a rollout, and to hold one up, that do not depend on the machine's speed.
import { hasWorkLeft } from '../../src/domain/rollout/rollout.js';
import { ended, rolloutWhere } from '../support/rollout-scene.js';

/** As `ended`, for a rollout of several nodes: each node has a time limit of its own. */
export async function endedNodeByNode(scene, rollout, phase) {
  for (let soFar = 0; ;) {
    const { replaced } = await rolloutWhere(
      scene,
      rollout,
      (status, read) => status.replaced > soFar || !hasWorkLeft(read),
    );
    if (replaced <= soFar) return ended(scene, rollout, phase);
    soFar = replaced;
  }
}

/** No new instance registers its Node until the function that this returns is called. */
export function holdBoots({ sandbox: { kubelet } }) {
  const held = [];
  kubelet.bootOutcome = (boot) => (held.push(boot), 'absent');
  return () => {
    kubelet.bootOutcome = () => 'ready';
    for (const boot of held) kubelet.boot(boot);
  };
}
