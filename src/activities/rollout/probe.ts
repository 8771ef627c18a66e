// Tries a new node's network with a probe pod.
import { createProbe, deleteProbe, findPeers } from '../../clients/kubernetes/probes.js';
import type { JudgeFacts } from '../../domain/judge/facts.js';
import { controlNodeFor, judgeNetwork, probeTimeoutMsOf } from '../../domain/judge/network.js';
import type { Node, Pod } from '../../domain/kubernetes/objects.js';
import { LABELS } from '../../domain/kubernetes/well-known-labels.js';
import { PROBE_LABEL } from '../../domain/names/names.js';
import { oneLine } from '../../domain/primitives/text.js';
import { PROBE_LIFETIME_MS, probeNameOf } from '../../domain/probe/manifest.js';
import { withReplacement } from '../../domain/replacement/replacement.js';
import { readWarnings } from './shared/judging.js';
import { DONE, notYet, type ReplacementScope, type StepState, writeEach } from './shared/scope.js';

/** The step is done once the probe has passed, or has proved nothing. A dead node's pods have nothing to lose by moving. */
export async function tryNetwork(
  scope: ReplacementScope,
  facts: JudgeFacts,
  newNode: Node,
  old: Node | undefined,
): Promise<StepState> {
  const { api, probe: settings } = scope.services;
  const { newInstanceId: instanceId = '', probedInstanceId, drainedAtMs } = scope.replacement;
  // A probe is still there if its deletion has failed, or if the old node has died meanwhile.
  if (!settings || !old?.ready || probedInstanceId === instanceId || drainedAtMs !== undefined)
    return removeProbes(scope).then(() => DONE);
  if (newNode.labels[LABELS.os] === 'windows') return conclude(scope, 'The probe does not run on Windows.');

  const pods = probesOf(scope);
  const waiting = notYet({
    kind: 'NodeNotInitialized',
    subject: `instance/${instanceId}`,
    message: `The network of node ${newNode.name} is being tried, by pod ${settings.namespace}/${probeNameOf(instanceId, 'probe')}.`,
    clearsByItself: true,
  });
  // The kubelet has stopped such a pod while no worker ran, so its state says nothing.
  if (pods.some(({ createdAtMs }) => facts.nowMs >= createdAtMs + PROBE_LIFETIME_MS))
    return removeProbes(scope).then(() => waiting);

  await readWarnings(scope, facts, pods);
  const verdict = judgeNetwork(facts, (role) =>
    pods.find(({ name }) => name === probeNameOf(instanceId, role)),
  );
  switch (verdict.outcome) {
    case 'pending':
      return waiting;
    case 'passed':
      return conclude(scope);
    case 'unchecked':
      return conclude(scope, verdict.message);
    case 'failed':
      return scope.halt({ reason: 'NetworkBroken', message: verdict.message, pods: verdict.pods });
    case 'start': {
      const { role } = verdict;
      const { name: nodeName } = role === 'probe' ? newNode : controlNodeFor(facts, old);
      const peers = await findPeers(api, nodeName, scope.signal);
      const probe = { role, instanceId, newNode, nodeName, peers, failAfterMs: probeTimeoutMsOf(facts) / 2 };
      const refusal = await createProbe(api, settings, probe, scope.signal);
      return refusal === undefined
        ? waiting
        : conclude(scope, `Kubernetes refused the probe pod: ${refusal}.`);
    }
  }
}

async function conclude(scope: ReplacementScope, whyUnchecked?: string): Promise<StepState> {
  const { uid, newInstanceId } = scope.replacement;
  await scope.update(({ status }) => ({
    ...withReplacement(status, uid, { probedInstanceId: newInstanceId }),
    ...(whyUnchecked && { networkNotChecked: oneLine(whyUnchecked, 1000) }),
  }));
  if (whyUnchecked)
    scope.event('Warning', 'NetworkNotChecked', `The network of a new node was not checked. ${whyUnchecked}`);
  await removeProbes(scope);
  return DONE;
}

function probesOf({ services, replacement }: ReplacementScope): Pod[] {
  return services.cache.pods
    .group('probes/')
    .filter(
      ({ labels, namespace }) =>
        labels[PROBE_LABEL] === replacement.newInstanceId && namespace === services.probe?.namespace,
    );
}

export function removeProbes(scope: ReplacementScope): Promise<void> {
  return writeEach(probesOf(scope), (pod) => deleteProbe(scope.services.api, pod, scope.signal));
}
