// The entry point of the workflow bundle.
export { terminateNode } from './termination/terminate-node.js';
export { manageNodeClass } from './node-class/manage-node-class.js';
