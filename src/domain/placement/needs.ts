// What the pods of an old node ask of the machine that replaces it.
import { parseProviderId } from '../aws/instance.js';
import { isFinished, type Node, type Pod } from '../kubernetes/objects.js';
import { isRecreated } from '../kubernetes/pod-health.js';
import { matchesAnyTerm, type NodeTerm } from '../kubernetes/scheduling.js';
import { describesMachine, selectorOf } from '../kubernetes/well-known-labels.js';
import type { MachineNeeds } from '../node-claim/launch-record.js';
import type { Selector } from '../primitives/label-selectors.js';
import type { PlacementFacts } from './cluster.js';

/** Kubernetes deletes a dead node's pods after five minutes, and they still need a place. */
export function runningOn(old: Node, pods: readonly Pod[]): Pod[] {
  return pods.flatMap((pod) =>
    isFinished(pod) || (pod.deletion && old.ready) ? [] : { ...pod, deletion: undefined },
  );
}

export function needsOf(
  old: Node,
  { pods, volumeOf }: Pick<PlacementFacts, 'pods' | 'volumeOf'>,
): MachineNeeds {
  const running = runningOn(
    old,
    pods.filter((pod) => pod.nodeName === old.name),
  );
  // Any one term would do. The one that the old node matches is known to be possible.
  const matchedTerm = (terms: readonly NodeTerm[] = []): Selector =>
    terms.find((term) => matchesAnyTerm([term], old))?.labels ?? [];

  const asked = running
    .filter(isRecreated)
    .flatMap(({ scheduling, namespace, claimNames, ephemeralClaimNames }) => {
      const volumes = claimNames.flatMap((name) =>
        ephemeralClaimNames.includes(name) ? [] : (volumeOf({ namespace, name }) ?? []),
      );
      return [
        ...volumes.flatMap(({ nodeTerms, topologyLabels }) => [
          ...matchedTerm(nodeTerms),
          ...Object.entries(topologyLabels).map(([key, zones]) => ({
            key,
            operator: 'In',
            values: zones.split('__'),
          })),
        ]),
        ...(scheduling?.nodeSelector ?? []),
        ...matchedTerm(scheduling?.nodeTerms),
      ];
    });
  const requirements = selectorOf(asked.map((one) => ({ ...one, values: [...one.values] }))).filter(
    ({ key }) => describesMachine(key),
  );

  const thousandths: Record<string, number> = { pods: running.length * 1000 };
  for (const [resource, amount] of running.flatMap(({ scheduling }) =>
    Object.entries(scheduling?.requests ?? {}),
  ))
    thousandths[resource] = (thousandths[resource] ?? 0) + amount;

  return {
    zone: parseProviderId(old.providerId)?.zone,
    requirements: [...new Map(requirements.map((one) => [JSON.stringify(one), one])).values()],
    requests: Object.fromEntries(
      Object.entries(thousandths).map(([resource, amount]) => [resource, amount / 1000]),
    ),
  };
}
