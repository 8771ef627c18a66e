// A workflow's typed handles on the activities that are its steps.
import {
  type ActivityFunctionWithOptions,
  type LocalActivityFunctionWithOptions,
  type LocalActivityOptions,
  proxyActivities,
  proxyLocalActivities,
} from '@temporalio/workflow';
import { STEP_OPTIONS } from './temporal.js';

/** Signals and queries wait while a local activity runs, so it gets one short try. An ordinary activity then takes over. */
const LOCAL_OPTIONS: LocalActivityOptions = { startToCloseTimeout: '5s', retry: { maximumAttempts: 1 } };

export interface Step<Request, Result> {
  activity: ActivityFunctionWithOptions<(request: Request) => Promise<Result>>;
  /** The same activity, run by the workflow's own worker with no task of its own. Only a brief step has it. */
  local?: LocalActivityFunctionWithOptions<(request: Request) => Promise<Result>>;
}

type Steps<Activities> = {
  [Name in keyof Activities]: Activities[Name] extends (request: infer Request) => Promise<infer Result>
    ? Step<Request, Result>
    : never;
};

type Untyped = Record<string, (request: unknown) => Promise<unknown>>;

/** A `brief` step normally takes a request or two, which is less than an ordinary activity costs Temporal. */
export function proxySteps<Activities extends object>({
  brief = [],
}: { brief?: (keyof Activities)[] } = {}): Steps<Activities> {
  const activities = proxyActivities<Untyped>(STEP_OPTIONS);
  return new Proxy({} as Steps<Activities>, {
    get: (_steps, name: string & keyof Activities) => ({
      activity: activities[name],
      local: brief.includes(name) ? proxyLocalActivities<Untyped>(LOCAL_OPTIONS)[name] : undefined,
    }),
  });
}
