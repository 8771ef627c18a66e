import { readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLAIMS } from '../../clients/kubernetes/node-claims.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { readNode } from '../../clients/kubernetes/nodes.js';
import { dated, explain, type Finding, isPolled } from '../../domain/blocker.js';
import { parseProviderId } from '../../domain/instance.js';
import { BLOCKED, DELETION_CAUSE } from '../../domain/names.js';
import { isClaimManaged, isReleased } from '../../domain/node-claim/node-claim.js';
import { type ClaimPlan, planClaim } from '../../domain/node-claim/plan.js';
import type {
  ClaimEnding,
  ClaimPhase,
  ClaimStepInput,
  ClaimStepResult,
} from '../../domain/node-claim/step.js';
import type { Node } from '../../domain/objects.js';
import { sample } from '../../domain/text.js';
import { noteDrift, standardOf } from '../drift.js';
import { Overtaken, untilSettled } from '../handle.js';
import type { OwnServices } from '../services.js';
import { blockedOn } from '../temporal.js';
import { perform } from './actions.js';
import { ClaimHandle } from './claim-handle.js';
import { tendInstances } from './instances.js';

const ENDINGS = {
  deleted: { outcome: 'Deleted', message: 'The claim is gone, and so are its Node and its instance.' },
  vanished: {
    outcome: 'Deleted',
    message: 'The claim is gone. If someone else took its finalizer off, its instance may still run.',
  },
  released: {
    outcome: 'Released',
    message: 'The claim was released, or someone took its finalizer off. Its instance was left alone.',
  },
} satisfies Record<string, ClaimEnding>;

/** Does what the plan says until the claim leaves this phase or has to wait in it. */
export function runStep(
  services: OwnServices,
  phase: ClaimPhase,
  input: ClaimStepInput,
  signal: AbortSignal,
): Promise<ClaimStepResult> {
  const { claim: target } = input.target;
  /** What the last action comes to, if the claim proves to be gone. */
  let achieved: ClaimEnding | undefined;
  return untilSettled(`nodeclaim/${target.name}`, input.shown, async (): Promise<ClaimStepResult> => {
    const claim = await readCustom(services.api, NODE_CLAIMS, target.name, signal);
    const isDeleted = phase === 'Terminating' && !(claim && isReleased(claim));
    if (!isClaimManaged(claim, target))
      return { status: 'ended', ending: achieved ?? (isDeleted ? ENDINGS.vanished : ENDINGS.released) };
    achieved = undefined;
    const handle = new ClaimHandle(services, claim, signal);

    for (;;) {
      handle.assertInCharge();
      const plan = planClaim(
        { claim: handle.claim, nodes: await readNodes(handle), timeouts: services.timeouts },
        Date.now(),
      );
      if (plan.phase !== phase)
        return {
          status: 'moved',
          phase: plan.phase,
          cause: handle.claim.annotations[DELETION_CAUSE],
          nodeName: handle.claim.status.nodeName,
          instanceId: parseProviderId(handle.claim.status.providerID)?.id,
        };

      let next: Omit<ClaimPlan, 'phase'> | undefined = plan;
      while (next?.action) {
        const { action }: Omit<ClaimPlan, 'phase'> = next;
        next = await perform(handle, action);
        if (action.type === 'end-instances' && !next) achieved = ENDINGS.deleted;
        if (action.type === 'release') achieved = ENDINGS.released;
        // A delete's reply is not the claim, nor is that of the write that took its last finalizer.
        if ('reason' in action || achieved || !isClaimManaged(handle.claim, target)) throw new Overtaken();
      }
      if (next) return wait(handle, { ...next, phase }, input);
    }
  });
}

/** The view finds them, and the API server has the last word: a Node's absence deletes its claim. */
async function readNodes({ services: { api, view }, claim, signal }: ClaimHandle): Promise<Node[]> {
  const id = parseProviderId(claim.status.providerID)?.id;
  if (id === undefined) return [];
  const names = new Set([claim.status.nodeName ?? [], ...view.nodesOf(claim).map(({ name }) => name)].flat());
  if (names.size === 0 && view.nodes.problem) throw new Error(`Cannot watch Nodes: ${view.nodes.problem}`);
  const nodes = await Promise.all([...names].map((name) => readNode(api, name, signal)));
  return nodes.filter((node): node is Node => parseProviderId(node?.providerId)?.id === id);
}

/** A pool judges its own claims' drift. */
async function tend(handle: ClaimHandle): Promise<Finding[]> {
  const { services, claim, signal } = handle;
  if (!claim.pool)
    await noteDrift(
      handle,
      standardOf(await readCustom(services.api, NODE_CLASSES, claim.className ?? '', signal)),
    );
  return tendInstances(handle);
}

async function wait(
  handle: ClaimHandle,
  { phase, findings = [], wakeAtMs }: ClaimPlan,
  { shown }: ClaimStepInput,
): Promise<ClaimStepResult> {
  const all = phase === 'Running' ? await tend(handle) : findings;
  if (all.length === 0) return { status: 'resting', wakeAtMs };
  if (phase === 'Running' || phase === 'Terminating')
    for (const finding of all)
      if (!finding.clearsByItself) handle.announce('Warning', finding.kind, explain(finding));
  const blockers = dated(all, [...handle.claim.blockers, ...shown], Date.now());
  if (phase === 'Terminating') await handle.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
  // No watch shows what EC2 does, and the shim polls it for Nodes only.
  return blockedOn(blockers, shown, wakeAtMs, phase === 'Terminating' || all.some(isPolled));
}
