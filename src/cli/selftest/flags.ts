import type { RolloutFlags } from '../rollout/flags.js';

export interface SelftestFlags extends RolloutFlags {
  cleanUp?: boolean;
  soak: number;
  timeout: number;
}
