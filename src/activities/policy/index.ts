// The steps of a NodeRolloutPolicy.
import { isDeepStrictEqual } from 'node:util';
import { deleteObject, listCustom, patchCustom, readCustom } from '../../clients/kubernetes/karpenter.js';
import { erasing } from '../../clients/kubernetes/overrides.js';
import { createRolloutOf, POLICIES } from '../../clients/kubernetes/policies.js';
import { editRolloutAs, NODE_ROLLOUTS } from '../../clients/kubernetes/rollouts.js';
import { apiVersionOf, NODE_ROLLOUT_POLICY } from '../../domain/api/kinds.js';
import type { PolicyStatus } from '../../domain/api/node-rollout-policy.js';
import { type Blocker, type Finding, sameBlockers } from '../../domain/blockers/blocker.js';
import { decidePolicy, type PolicyDecision, withFailure } from '../../domain/policy/decide.js';
import { isOwnedBy, type RolloutPolicy, subjectOfPolicy, subjectsOf } from '../../domain/policy/policy.js';
import type { PolicyRequest, PolicySteps } from '../../domain/policy/step.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { asStored } from '../../domain/primitives/json.js';
import { sample } from '../../domain/primitives/text.js';
import type { StepResult } from '../../domain/temporal/step.js';
import { StageReader } from '../../inspect/stage-groups.js';
import { CacheBehind, findingOfFailure } from '../shared/failures.js';
import type { Services } from '../shared/services.js';
import { heartbeating, retryIn } from '../shared/temporal.js';
import { Conflict } from '../shared/writers.js';

export function policyActivities(services: Services, refreshMs: number): PolicySteps {
  const reader = new StageReader(services);
  return {
    startDueRollouts: (request) =>
      heartbeating((signal) => new Reconcile(services, reader, refreshMs, signal).run(request)),
    // The garbage collector would come to this too. A deletion that orphans the rollouts has taken their owner off by now.
    deleteRollouts: ({ target }) =>
      heartbeating(async (signal) => {
        const all = await listCustom(services.api, NODE_ROLLOUTS, signal);
        for (const rollout of all.filter((one) => isOwnedBy(target.policy, one)))
          await deleteObject(services.api, NODE_ROLLOUTS, rollout, signal);
        return { status: 'done' };
      }),
  };
}

class Reconcile {
  constructor(
    private readonly services: Services,
    private readonly reader: StageReader,
    private readonly refreshMs: number,
    private readonly signal: AbortSignal,
  ) {}

  async run({ target, phase: shownPhase, shown, isFirst }: PolicyRequest): Promise<StepResult> {
    const policy = await readCustom(this.services.api, POLICIES, target.policy.name, this.signal);
    if (policy?.uid !== target.policy.uid) return { status: 'done' };
    const {
      phase = 'Waiting',
      message = '',
      ...status
    } = policy.isDeleting ? policy.status : await this.reconcile(policy);

    const blockers = sample([
      ...status.blockers,
      ...status.stages.flatMap((stage) => stage.blockers),
    ] as Blocker[]);
    // Temporal keeps a retry's timer as it does a workflow's, and records no event for it.
    if (phase === shownPhase && sameBlockers(blockers.first, shown) && !isFirst)
      throw retryIn(message, this.refreshMs);
    return { status: 'waiting', phase, blockers, isPolled: true };
  }

  private async reconcile(policy: RolloutPolicy): Promise<PolicyStatus> {
    const { api, cache, clock } = this.services;
    const { refreshMs, signal } = this;
    if (cache.problem) throw new CacheBehind(cache.problem);
    let latest = policy;
    try {
      // The rollouts are read first, so that one which ends meanwhile is not taken to have left its nodes due.
      const rollouts = await listCustom(api, NODE_ROLLOUTS, signal);
      const { spec } = policy;
      const groups = await allFinished(
        (spec?.stages ?? []).map(async (stage) =>
          spec
            ? this.reader
                .read(spec, stage, signal)
                .catch((error: unknown) => this.findingOf(error, subjectsOf(stage).join()))
            : [],
        ),
      );
      const decision = decidePolicy({ policy, groups, rollouts, refreshMs, nowMs: clock.now() });
      // A rejection has to be on record before its rollout can be deleted. The write also shows that the spec still holds.
      latest = await this.write(policy, decision.status);
      return await this.carryOut(latest, decision);
    } catch (error) {
      if (error instanceof Conflict) throw retryIn('The policy has changed.', 1);
      const status = withFailure(latest, this.findingOf(error, subjectOfPolicy(policy)), clock.now());
      return (await this.write(latest, status)).status;
    }
  }

  private async carryOut(
    policy: RolloutPolicy,
    { superseded, expired, start, updates }: PolicyDecision,
  ): Promise<PolicyStatus> {
    const { api, nodeGroups, clock } = this.services;
    const { signal } = this;
    const reason = 'Its group launches another version now, or its stage has gone.';
    for (const rollout of superseded)
      await editRolloutAs(
        api,
        rollout,
        { aborted: true },
        { action: 'abort', by: subjectOfPolicy(policy), reason, atMs: clock.now() },
      );
    for (const rollout of expired) await deleteObject(api, NODE_ROLLOUTS, rollout, signal);
    if (start && (await createRolloutOf(api, policy, start, signal)))
      this.event(
        policy,
        'RolloutCreated',
        `Created rollout ${start.name} for stage ${start.origin.stage}. ${start.reason}`,
      );

    for (const { nodeGroup, kubernetesVersion } of updates)
      await nodeGroups.updateToLatest(nodeGroup, kubernetesVersion);
    const stages = policy.status.stages.map((stage) =>
      updates.some((one) => one.stage === stage.name) ? { ...stage, updateAskedAtMs: clock.now() } : stage,
    );
    return (await this.write(policy, { ...policy.status, stages })).status;
  }

  private async write(policy: RolloutPolicy, changed: PolicyStatus): Promise<RolloutPolicy> {
    const status = asStored(changed);
    if (isDeepStrictEqual(status, asStored(policy.status))) return policy;
    const patch = { status: { ...erasing(Object.keys(policy.status)), ...status } };
    const written = await patchCustom(this.services.api, POLICIES, policy, patch, this.signal);
    if (!written) throw new Conflict();
    return written;
  }

  private findingOf(error: unknown, subject: string): Finding {
    this.signal.throwIfAborted();
    return findingOfFailure(error, subject);
  }

  private event({ name, uid }: RolloutPolicy, reason: string, message: string): void {
    const subject = {
      apiVersion: apiVersionOf(NODE_ROLLOUT_POLICY),
      kind: NODE_ROLLOUT_POLICY.kind,
      name,
      uid,
    };
    this.services.events.recordAndLog(subject, 'Normal', reason, message, { policy: name });
  }
}
