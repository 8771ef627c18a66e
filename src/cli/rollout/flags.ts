import type { RolloutSpec } from '../../domain/api/node-rollout.js';
import type { Selector } from '../../domain/primitives/label-selectors.js';
import type { Given } from '../../inspect/snapshot.js';

export interface RolloutFlags extends Given {
  output: string;
  yes?: boolean;
  reason?: string;
  dryRun?: boolean;
  wait?: boolean;
  watch?: boolean;
  timeout?: number;
}

export type StartFlags = RolloutFlags &
  Omit<RolloutSpec, 'target' | 'paused' | 'aborted' | 'resumedAt'> & {
    name?: string;
    into?: string;
    selector?: Selector;
  };
