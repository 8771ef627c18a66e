// What a pre-flight finds, and how findings about single pods become one row for each workload and cause.
import type { Fix } from '../blockers/fix.js';
import type { Workload } from '../judge/workload.js';
import type { Node, Pdb, Pod, Service } from '../kubernetes/objects.js';
import type { PlacementFacts } from '../placement/cluster.js';
import { byText } from '../primitives/text.js';
import type { Facts } from '../termination/facts.js';

export const VERDICTS = ['blocks', 'risky', 'unknown'] as const;

/** The kinds of finding that are no blocker's. */
export const OWN_KINDS = [
  'SingleReplica',
  'AllReplicasOnOneNode',
  'BarePod',
  'JobRestarts',
  'EmptyDirData',
  'WebhookDown',
  'NoPreStopHook',
  'SlowDrain',
  'KubeletSkew',
  'PlacementUnknown',
] as const;

const TOO_FEW_REPLICAS = ['SingleReplica', 'AllReplicasOnOneNode'];

/** Who would notice that a workload is down, worst first. */
const AUDIENCES = ['outside', 'api-server', 'cluster', undefined, 'nobody'] as const;

/** One cause, as it bears on one pod or node. */
export interface Cause {
  verdict: (typeof VERDICTS)[number];
  /** A blocker's kind, or one of the pre-flight's own. */
  kind: string;
  /** Empty for a cause that is a Node's own. */
  namespace: string;
  /** Such as `Deployment/checkout`, `Pod/debug` or `Node/ip-10-0-1-23`. */
  workload: string;
  message: string;
  fix?: Fix;
  /** What to do where no one command will do, or what to check before the fix. */
  advice?: string;
  audience?: (typeof AUDIENCES)[number];
}

export interface PreflightFinding extends Omit<Cause, 'audience'> {
  nodes: string[];
}

/** All that the rules read beyond a node's own facts. */
export interface PreflightFacts {
  /** Absent for a user who may read only one namespace. */
  placement?: PlacementFacts;
  serverMinor?: number;
  servicesOf: (pod: Pod) => readonly Service[];
  pdbs: readonly Pdb[];
  factsOf: (node: Node) => Facts;
  workloadOf: (key: string) => Workload;
  webhooks: readonly FailClosedWebhook[];
  /** The pods that a Service selects. */
  podsBehind: (service: FailClosedWebhook['service']) => readonly Pod[];
}

export interface FailClosedWebhook {
  name: string;
  service: { namespace: string; name: string };
}

export function subjectOf({ namespace, name, controller }: Pod): Pick<Cause, 'namespace' | 'workload'> {
  return { namespace, workload: controller ? `${controller.kind}/${controller.name}` : `Pod/${name}` };
}

export class Findings {
  private readonly rows = new Map<string, { cause: Cause; nodes: Set<string> }>();

  /** The first pod's wording stands for the workload, unless a later one has a worse verdict. */
  add(cause: Cause, nodeName: string): void {
    const key = keyOf(cause);
    const row = this.rows.get(key) ?? { cause, nodes: new Set() };
    if (severityOf(cause) < severityOf(row.cause)) row.cause = cause;
    this.rows.set(key, row);
    row.nodes.add(nodeName);
  }

  has(cause: Pick<Cause, 'kind' | 'namespace' | 'workload'>): boolean {
    return this.rows.has(keyOf(cause));
  }

  /** The worst come first. A `minor` one is of a workload that nobody calls. */
  sorted(): { findings: PreflightFinding[]; minor: PreflightFinding[] } {
    const rankOf = ({ audience }: Cause): number => AUDIENCES.indexOf(audience);
    // A webhook's row stands for the one about its replicas, which has the same cause and the same fix.
    const rows = [...this.rows.values()]
      .filter(
        ({ cause }) => !TOO_FEW_REPLICAS.includes(cause.kind) || !this.has({ ...cause, kind: 'WebhookDown' }),
      )
      .map((row) => ({ ...row, cause: this.withOutsideTraffic(row.cause) }))
      .sort(
        ({ cause: a }, { cause: b }) =>
          severityOf(a) - severityOf(b) || rankOf(a) - rankOf(b) || byText(keyOf(a), keyOf(b)),
      );
    const rowsOf = (isMinor: boolean): PreflightFinding[] =>
      rows
        .filter(({ cause }) => (cause.audience === 'nobody') === isMinor)
        .map(({ cause: { verdict, kind, namespace, workload, message, fix, advice }, nodes }) => ({
          verdict,
          kind,
          namespace,
          workload,
          nodes: [...nodes].sort(),
          message,
          fix,
          advice,
        }));
    return { findings: rowsOf(false), minor: rowsOf(true) };
  }

  /** An ingress controller often serves its own webhook. */
  private withOutsideTraffic(cause: Cause): Cause {
    const isOutside = (kind: string): boolean =>
      this.rows.get(keyOf({ ...cause, kind }))?.cause.audience === 'outside';
    if (cause.kind !== 'WebhookDown' || !TOO_FEW_REPLICAS.some(isOutside)) return cause;
    const message = `${cause.message} It also takes traffic from outside the cluster, which would stop.`;
    return { ...cause, message, audience: 'outside' };
  }
}

function keyOf({ namespace, workload, kind }: Pick<Cause, 'kind' | 'namespace' | 'workload'>): string {
  return `${namespace} ${workload} ${kind}`;
}

function severityOf({ verdict }: Cause): number {
  return VERDICTS.indexOf(verdict);
}
