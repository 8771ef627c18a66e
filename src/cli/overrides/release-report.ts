// What `release` says before and after.
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { launchedProviderId, type NodeClaim } from '../../domain/node-claim/node-claim.js';
import { counted } from '../../domain/primitives/text.js';
import { table, titled } from '../print.js';

export function previewOf(nodes: readonly Node[], others: readonly string[]): string[] {
  const deleted = nodes.filter(({ deletedAtMs }) => deletedAtMs !== undefined).map(({ name }) => name);
  return [
    `This releases ${[counted(nodes.length, 'Node'), ...others.filter((text) => !text.startsWith('0 '))].join(', ')}. Deleting them will no longer drain or terminate anything.`,
    ...titled(
      'These have been deleted, so their Node objects go at once, and Kubernetes then removes their pods',
      deleted,
    ),
    '',
  ];
}

export function leftRunning(nodes: readonly Node[], claims: readonly NodeClaim[]): string[] {
  const idOf = (providerId: string | undefined): string => parseProviderId(providerId)?.id ?? '<none>';
  const stateOf = ({ progress, deletedAtMs }: Node): string => {
    if (progress.shutdownAtMs !== undefined) return 'terminating: EC2 had been asked already';
    return deletedAtMs === undefined ? 'running' : 'running, with no Node';
  };
  const rows = nodes.map((node) => [`node/${node.name}`, idOf(node.providerId), stateOf(node)]);
  const unjoined = claims.filter(({ status }) => !rows.some(([, id]) => id === idOf(status.providerID)));
  rows.push(
    ...unjoined.map((claim) => [
      `nodeclaim/${claim.name}`,
      idOf(launchedProviderId(claim)),
      launchStateOf(claim),
    ]),
  );
  return rows.length === 0
    ? ['Mortise manages nothing here.']
    : [
        'Released. Nothing was terminated; these are left as they are:',
        ...table([['NAME', 'INSTANCE', 'STATE'], ...rows]),
      ];
}

function launchStateOf(claim: NodeClaim): string {
  if (launchedProviderId(claim)) return 'running, with no Node';
  return claim.launch?.unansweredAtMs === undefined ? 'not launched' : 'unknown: a launch was under way';
}
