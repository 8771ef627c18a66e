import type { TeardownChoice } from '../../inspect/teardown/connect.js';

export interface TeardownFlags extends TeardownChoice {
  output: string;
  dryRun?: boolean;
  yes?: boolean;
  timeout?: number;
  passInterval: number;
  dataDir?: string;
}
