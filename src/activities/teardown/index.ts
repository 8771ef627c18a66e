// The activities of `tearDownCluster`. Each reads again what it is about to delete, and trusts no earlier step.
import { ApplicationFailure, ApplicationFailureCategory } from '@temporalio/common';
import pLimit from 'p-limit';
import { findingOf } from '../../clients/aws/call.js';
import {
  type CustomResource,
  deleteObject,
  listCustom,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
} from '../../clients/kubernetes/karpenter.js';
import { pause } from '../../clients/retry.js';
import { isDying } from '../../domain/aws/instance.js';
import { type AnyFinding, awsFinding, dated, type Finding } from '../../domain/blockers/blocker.js';
import type { Identity } from '../../domain/kubernetes/objects.js';
import { hasPoolFinalizer, unguardedFinding } from '../../domain/node-pool/deletion.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { UserError } from '../../domain/primitives/errors.js';
import { counted, sample } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { deletionsIn, type TeardownPlan } from '../../domain/teardown/plan.js';
import type {
  Deleted,
  TeardownActivities,
  TeardownStep,
  TeardownTarget,
} from '../../domain/teardown/step.js';
import type { StepResult } from '../../domain/temporal/step.js';
import type { TeardownConnections } from '../../inspect/teardown/connect.js';
import type { OptionalKind } from '../../inspect/teardown/reader.js';
import { findingOfFailure } from '../shared/failures.js';
import { heartbeating } from '../shared/temporal.js';

const MAX_POLL_MS = 30 * SECOND_MS;
/** How long deleted objects get before the step looks for what blocks them. */
const EXPLAIN_AFTER_MS = 5 * SECOND_MS;

interface TeardownServices extends TeardownConnections {
  /** Tells the user of progress. */
  say: (line: string) => void;
}

type Progress<Value> = Value | { waitingFor: AnyFinding[]; sleepMs?: number };

export function teardownActivities(services: TeardownServices): TeardownActivities {
  const { aws, terminator, reader, say } = services;
  const plan = ({ instanceIds }: TeardownTarget, ...kinds: OptionalKind[]): Promise<TeardownPlan> =>
    reader.checkedPlan(instanceIds, kinds);

  /** A failure that may pass is thrown, but only once every other deletion has had its try. */
  async function deleteEach(
    kind: string,
    deletions: readonly (readonly [string, () => Promise<void>])[],
    signal: AbortSignal,
  ): Promise<Deleted> {
    if (deletions.length > 0) await services.assertAllowed();
    const limit = pLimit(4);
    const tryOne = async (id: string, remove: () => Promise<void>): Promise<string[]> => {
      signal.throwIfAborted();
      try {
        await remove();
        say(`Deleted ${kind}/${id}`);
        return [];
      } catch (error) {
        const finding = findingOf(error, `${kind}/${id}`);
        if (finding.clearsByItself) throw error;
        return [finding.message];
      }
    };
    return {
      refusals: sample((await allFinished(deletions.map(([id, remove]) => limit(tryOne, id, remove)))).flat())
        .first,
    };
  }

  async function deleteObjects<T extends Identity & { deletedAtMs?: number }>(
    resource: CustomResource<T>,
    objects: readonly T[],
    signal: AbortSignal,
  ): Promise<Progress<Deleted>> {
    const api = reader.live?.api;
    if (!api || objects.length === 0) return { refusals: [] };
    await services.assertAllowed();
    for (const object of objects.filter(({ deletedAtMs }) => deletedAtMs === undefined))
      if (await deleteObject(api, resource, object, signal))
        say(`Deleting ${resource.kind.kind.toLowerCase()}/${object.name}`);

    const uids = new Set(objects.map(({ uid }) => uid));
    for (const untilMs = Date.now() + EXPLAIN_AFTER_MS; Date.now() < untilMs;) {
      await pause(SECOND_MS / 2, signal);
      if (!(await listCustom(api, resource, signal)).some(({ uid }) => uids.has(uid)))
        return { refusals: [] };
    }
    return { waitingFor: await services.findBlockers(), sleepMs: 0 };
  }

  return {
    countClusterResources: step(async ({ instanceIds }) => {
      await services.assertAllowed();
      const found = await reader.checkedPlan(instanceIds);
      const count = deletionsIn(found, reader.named).length;
      say(`Found ${count > 0 ? counted(count, 'resource') : 'nothing'} to delete`);
      return { count, hasSecurityGroups: found.securityGroups.length > 0 };
    }),

    deleteNodePools: step(async (target, signal) => {
      const { pools } = await plan(target);
      const unguarded = pools.filter((pool) => !pool.deleting && !hasPoolFinalizer(pool));
      return unguarded.length > 0
        ? { waitingFor: unguarded.map(unguardedFinding) }
        : deleteObjects(NODE_POOLS, pools, signal);
    }),
    deleteNodeClaims: step(async (target, signal) =>
      deleteObjects(NODE_CLAIMS, (await plan(target)).claims, signal),
    ),
    deleteNodeClasses: step(async (target, signal) =>
      deleteObjects(NODE_CLASSES, (await plan(target)).classes, signal),
    ),

    terminateClusterInstances: step(async (target, signal) => {
      const ids = (await plan(target)).strays.filter((instance) => !isDying(instance)).map(({ id }) => id);
      // A cluster of this name may have been created since the last step.
      if (ids.length > 0) await services.assertAllowed();
      const answers = await Promise.all(
        ids.map((id) => terminator.terminate({ id, isStillWanted: () => !signal.aborted })),
      );
      const findings = answers.flatMap((answer, index) =>
        answer.outcome === 'failed' ? awsFinding(answer.failure, `instance/${ids[index] ?? ''}`) : [],
      );
      if (ids.length > findings.length)
        say(`Terminating ${counted(ids.length - findings.length, 'instance')}`);

      const passing = findings.filter(({ clearsByItself }) => clearsByItself);
      return passing.length > 0
        ? { waitingFor: passing }
        : { refusals: sample(findings).first.map(({ message }) => message) };
    }),

    // One that EC2 still shows as running is terminated again by the next pass.
    awaitClusterInstances: step(async (target) => {
      const going = (await plan(target)).strays.filter(isDying);
      const waitingFor = going.map(({ id }): Finding => ({
        kind: 'InstanceShuttingDown',
        subject: `instance/${id}`,
        message: `Instance ${id} is shutting down.`,
        clearsByItself: true,
      }));
      return going.length > 0 ? { waitingFor } : { refusals: [] };
    }),

    deleteClusterInterfaces: step(async (target, signal) => {
      const { interfaces } = await plan(target, 'interfaces');
      return deleteEach(
        'network-interface',
        interfaces.map(({ id }) => [id, () => aws.interfaces.delete(id)]),
        signal,
      );
    }),

    deleteClusterSecurityGroups: step(async (target, signal) => {
      const { securityGroups } = await plan(target, 'securityGroups');
      return deleteEach(
        'security-group',
        securityGroups.map(({ id }) => [id, () => services.inventory.deleteSecurityGroup(id)]),
        signal,
      );
    }),

    deleteClusterTemplates: step(async (target, signal) => {
      const { templates } = await plan(target, 'templates');
      return deleteEach(
        'launch-template',
        templates.map(({ id }) => [id, () => aws.templates.delete(id)]),
        signal,
      );
    }),

    deleteClusterProfiles: step(async (target, signal) => {
      const unused = (await plan(target, 'profiles')).profiles.filter(({ users }) => users.length === 0);
      return deleteEach(
        'instance-profile',
        unused.map((profile) => [profile.name, () => aws.profiles.delete(profile)]),
        signal,
      );
    }),
  };
}

/** A failure that may pass becomes a blocker. Any other ends the workflow, since nothing is deleted from a partial view. */
function step<Value extends object>(
  run: (target: TeardownTarget, signal: AbortSignal) => Promise<Progress<Value>>,
): TeardownStep<Value> {
  return ({ target, shown }) =>
    heartbeating(async (signal): Promise<StepResult<Value>> => {
      const progress = await run(target, signal).catch((error: unknown): Progress<Value> => {
        signal.throwIfAborted();
        const finding = findingOfFailure(error, `cluster ${target.cluster}`);
        if (finding.clearsByItself && !(error instanceof UserError)) return { waitingFor: [finding] };
        const message = error instanceof UserError ? error.message : finding.message;
        throw ApplicationFailure.create({
          message,
          type: 'Refused',
          nonRetryable: true,
          category: ApplicationFailureCategory.BENIGN,
        });
      });
      if (!('waitingFor' in progress)) return { status: 'done', ...progress };

      const blockers = sample(dated(progress.waitingFor, shown, Date.now()));
      // The longer it has waited, the less often it asks.
      const waitedMs = Date.now() - Math.min(Date.now(), ...blockers.first.map(({ sinceMs }) => sinceMs));
      return {
        status: 'waiting',
        blockers,
        sleepMs: progress.sleepMs ?? Math.min(Math.max(waitedMs / 2, SECOND_MS), MAX_POLL_MS),
      };
    });
}
