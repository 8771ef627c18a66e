// How each of Mortise's workflows is started and reached.
import {
  type Client,
  WithStartWorkflowOperation,
  type WorkflowExecutionDescription,
  WorkflowNotFoundError,
  type WorkflowStartOptions,
} from '@temporalio/client';
import type { Priority, SearchAttributePair, Workflow } from '@temporalio/common';
import type { Identity, RolloutRef } from '../../domain/kubernetes/objects.js';
import { markdownText } from '../../domain/primitives/text.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import {
  replacementWorkflowIdOf,
  rolloutWorkflowIdOf,
  SEARCH_ATTRIBUTES,
  templateWorkflowIdOf,
  URGENT,
  WAKE_UP_SIGNAL,
  workflowIdOf,
} from '../../domain/temporal/names.js';
import type { Target } from '../../domain/termination/facts.js';
import type { Log } from '../log.js';
import { boundedCall, GRPC, hasGrpcCode } from './client.js';
import { SearchAttributeRegistry } from './search-attributes.js';

export interface WorkflowSpec {
  type: string;
  workflowId: string;
  input: object;
  /** Plain text, for the Temporal UI. */
  summary: string;
  priority?: Priority;
  searchAttributes: SearchAttributePair[];
}

/** The workflow of each kind that has one for its whole life, and the field of its target that names the object. */
const LIFECYCLES = {
  EC2NodeClass: { type: 'manageNodeClass', field: 'nodeClass' },
  NodeClaim: { type: 'manageNodeClaim', field: 'claim' },
  NodePool: { type: 'manageNodePool', field: 'pool' },
  NodeRolloutPolicy: { type: 'keepNodesFresh', field: 'policy' },
};
export type LifecycleKind = keyof typeof LIFECYCLES;

function inCluster(cluster: string): SearchAttributePair[] {
  return [{ key: SEARCH_ATTRIBUTES.cluster, value: cluster }];
}

export function terminationSpec(target: Target, isUrgent: boolean): WorkflowSpec {
  const { cluster, node, instance } = target;
  return {
    type: 'terminateNode',
    workflowId: workflowIdOf(cluster, 'node', node),
    input: { target },
    summary: `Terminate node ${node.name} (${instance.id})`,
    priority: isUrgent ? URGENT : undefined,
    searchAttributes: [
      ...inCluster(cluster),
      { key: SEARCH_ATTRIBUTES.node, value: node.name },
      { key: SEARCH_ATTRIBUTES.instance, value: instance.id },
    ],
  };
}

export function lifecycleSpec(cluster: string, kind: LifecycleKind, { name, uid }: Identity): WorkflowSpec {
  const { type, field } = LIFECYCLES[kind];
  return {
    type,
    workflowId: workflowIdOf(cluster, kind.toLowerCase(), { name, uid }),
    input: { target: { cluster, [field]: { name, uid } } },
    summary: `Manage ${kind} ${name}`,
    searchAttributes: inCluster(cluster),
  };
}

export function rolloutSpec(cluster: string, { name, uid }: Identity): WorkflowSpec {
  return {
    type: 'rollOutNodes',
    workflowId: rolloutWorkflowIdOf(cluster, { name, uid }),
    input: { target: { cluster, rollout: { name, uid } } },
    summary: `Roll out ${name}`,
    searchAttributes: inCluster(cluster),
  };
}

/** For a pool or a repair. A NodeRollout's replacements are children of its own workflow. */
export function replacementSpec(
  cluster: string,
  { kind, name, uid }: RolloutRef,
  old: Identity,
): WorkflowSpec {
  const [rollout, node] = [
    { kind, name, uid },
    { name: old.name, uid: old.uid },
  ];
  return {
    type: 'replaceNode',
    workflowId: replacementWorkflowIdOf(cluster, rollout, node),
    input: { target: { cluster, rollout, node } },
    summary: `Replace node ${node.name}`,
    searchAttributes: [...inCluster(cluster), { key: SEARCH_ATTRIBUTES.node, value: node.name }],
  };
}

export function cancelHooksSpec(cluster: string, { name, uid }: Identity): WorkflowSpec {
  return {
    type: 'cancelHooks',
    workflowId: workflowIdOf(cluster, 'cancelled-hooks', { name, uid }),
    input: { target: { cluster, node: { name, uid } } },
    summary: `Tell the hooks of node ${name} that it stays`,
    searchAttributes: inCluster(cluster),
  };
}

export function templateSpec(cluster: string, name: string, idleMs: number): WorkflowSpec {
  return {
    type: 'manageLaunchTemplate',
    workflowId: templateWorkflowIdOf(cluster, name),
    input: { target: { cluster, name }, idleMs },
    summary: `Manage launch template ${name}`,
    searchAttributes: inCluster(cluster),
  };
}

export function sweepSpec(
  cluster: string,
  workflowId: string,
  input: { onlyTemplates?: boolean },
): WorkflowSpec {
  const summary = 'Look for what has leaked';
  return { type: 'sweep', workflowId, input, summary, searchAttributes: inCluster(cluster) };
}

const ANSWER_TIMEOUT_MS = MINUTE_MS;

/** The ways of reaching a workflow. */
export class WorkflowClient {
  readonly registry: SearchAttributeRegistry;

  constructor(
    readonly client: Client,
    readonly taskQueue: string,
    log: Log,
  ) {
    this.registry = new SearchAttributeRegistry(client, log);
  }

  /** This adds nothing to the history of a run that is open already. */
  async ensureRunning(spec: WorkflowSpec): Promise<void> {
    await this.open(spec, (options) => this.client.workflow.start(spec.type, options));
  }

  async wake(spec: WorkflowSpec): Promise<void> {
    await this.open(spec, (options) =>
      this.client.workflow.signalWithStart(spec.type, { ...options, signal: WAKE_UP_SIGNAL }),
    );
  }

  /** Resolves to the workflow's answer, which takes a worker and perhaps a call to AWS. */
  update<Answer>(spec: WorkflowSpec, name: string, ...args: unknown[]): Promise<Answer> {
    const call = (options: WorkflowStartOptions): Promise<Answer> =>
      this.client.workflow.executeUpdateWithStart<Workflow, Answer, unknown[]>(name, {
        args,
        startWorkflowOperation: new WithStartWorkflowOperation(spec.type, {
          ...options,
          workflowIdConflictPolicy: 'USE_EXISTING',
        }),
      });
    return this.open(spec, call, ANSWER_TIMEOUT_MS);
  }

  /** This starts no run, since a new one could do nothing for an object that has gone. */
  async wakeIfRunning(workflowId: string): Promise<void> {
    try {
      await boundedCall(this.client, () => this.client.workflow.getHandle(workflowId).signal(WAKE_UP_SIGNAL));
    } catch (error) {
      if (!(error instanceof WorkflowNotFoundError)) throw error;
    }
  }

  describe(workflowId: string): Promise<WorkflowExecutionDescription> {
    return boundedCall(this.client, () => this.client.workflow.getHandle(workflowId).describe());
  }

  /** The ids come from Temporal's search index, which may lag. */
  runningIds(prefix: string): Promise<string[]> {
    const query = `ExecutionStatus = 'Running' AND TaskQueue = '${this.taskQueue}' AND WorkflowId STARTS_WITH '${prefix}'`;
    return boundedCall(this.client, async () => {
      const ids = [];
      for await (const { workflowId } of this.client.workflow.list({ query })) ids.push(workflowId);
      return ids;
    });
  }

  private async open<T>(
    spec: WorkflowSpec,
    call: (options: WorkflowStartOptions) => Promise<T>,
    timeoutMs?: number,
  ): Promise<T> {
    const options: WorkflowStartOptions = {
      workflowId: spec.workflowId,
      taskQueue: this.taskQueue,
      args: [spec.input],
      workflowIdConflictPolicy: 'USE_EXISTING',
      priority: spec.priority,
      staticSummary: markdownText(spec.summary),
      typedSearchAttributes: (await this.registry.usable()) ? spec.searchAttributes : [],
    };
    try {
      return await boundedCall(this.client, () => call(options), timeoutMs);
    } catch (error) {
      if (hasGrpcCode(error, GRPC.invalidArgument)) this.registry.forget();
      throw error;
    }
  }
}
