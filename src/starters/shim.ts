import type { Selector } from '../domain/selector.js';
import type { Connections } from './connections.js';
import type { Launcher } from './launcher.js';

/** What the parts of the operator shim share. */
export interface Shim extends Omit<Connections, 'terminator' | 'groups' | 'targetGroups' | 'queue'> {
  launcher: Launcher;
  clusterName: string;
  nodeSelector: Selector;
  signal: AbortSignal;
}
