// The entry point of the workflow bundle.
export { terminateNode } from './terminate-node.js';
export { manageNodeClass } from './manage-node-class.js';
export { manageLaunchTemplate } from './manage-launch-template.js';
export { manageNodeClaim } from './manage-node-claim.js';
export { sweep } from './sweep.js';
export { manageNodePool } from './manage-node-pool.js';
export { rollOutNodes } from './roll-out-nodes.js';
export { keepNodesFresh } from './keep-nodes-fresh.js';
export { replaceNode } from './replace-node.js';
export { cancelHooks } from './cancel-hooks.js';
export { tearDownCluster } from './tear-down-cluster.js';
