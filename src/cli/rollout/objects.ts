// How the commands find, create and edit NodeRollouts.
import type { AwsClients } from '../../clients/aws/resources.js';
import type { KubeApi } from '../../clients/kubernetes/api.js';
import { hasStatus, unlessStatus } from '../../clients/kubernetes/errors.js';
import { readUserName } from '../../clients/kubernetes/installation.js';
import { listCustom, readCustom } from '../../clients/kubernetes/karpenter.js';
import { POLICIES } from '../../clients/kubernetes/policies.js';
import { editRolloutAs, NODE_ROLLOUTS } from '../../clients/kubernetes/rollouts.js';
import { pause } from '../../clients/retry.js';
import { crdOf } from '../../domain/api/crds.js';
import { apiVersionOf, type Kind, NODE_ROLLOUT } from '../../domain/api/kinds.js';
import type { RolloutSpec } from '../../domain/api/node-rollout.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import type { Labels } from '../../domain/primitives/label-selectors.js';
import { unknownName } from '../../domain/primitives/nearest.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { actionsAnnotation, type RolloutAction } from '../../domain/rollout/actions.js';
import { MAX_ROLLOUT_NAME_LENGTH, type NodeRollout } from '../../domain/rollout/rollout.js';
import { Snapshot } from '../../inspect/snapshot.js';
import { isStructured, sendTextToStderr, warn } from '../shared/print.js';
import { explainRefusal } from '../shared/refusal.js';
import type { RolloutFlags } from './flags.js';

const CRDS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
const crdPathOf = ({ plural, group }: Kind): string => `${CRDS}/${plural}.${group}`;
const CRD_TIMEOUT_MS = 30 * SECOND_MS;

/** A worker looks for a CRD that was missing every 3 s. */
const ANSWER_TIMEOUT_MS = 8 * SECOND_MS;

export async function connectTo(flags: RolloutFlags): Promise<Snapshot> {
  if (isStructured(flags.output)) sendTextToStderr();
  const snapshot = await Snapshot.connect(flags);
  snapshot.disagreements.forEach(warn);
  return snapshot;
}

export function listRollouts({ api }: Snapshot): Promise<NodeRollout[]> {
  return listCustom(api, NODE_ROLLOUTS).catch(explainRefusal);
}

export async function findRollout(snapshot: Snapshot, text: string): Promise<NodeRollout> {
  const name = text.replace(/^(node)?rollouts?(\.mortise\.sh)?\//i, '');
  const all = await listRollouts(snapshot);
  const rollout = all.find((one) => one.name === name);
  if (rollout) return rollout;
  throw unknownName(
    'rollout',
    name,
    all.map((one) => one.name),
    '"mortise rollout list" lists them.',
  );
}

/** The first of `base-20270104`, `base-20270104-2` and so on that is free. */
export function freeName(base: string, suffix: string, taken: readonly NodeRollout[]): string {
  const stem = base
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .slice(0, MAX_ROLLOUT_NAME_LENGTH - suffix.length - 5)
    .replace(/^-|-$/g, '');
  const first = `${stem || 'nodes'}-${suffix}`;
  for (let number = 1; ; number++) {
    const name = number === 1 ? first : `${first}-${number}`;
    if (!taken.some((one) => one.name === name)) return name;
  }
}

/** Creates the CRD first if that is missing, and updates one that is too old for the target. */
export async function createRollout(
  snapshot: Snapshot,
  name: string,
  spec: Partial<RolloutSpec>,
  { reason, annotations: more }: { reason?: string; annotations?: Labels } = {},
): Promise<NodeRollout> {
  const { api } = snapshot;
  const annotations = { ...more, ...actionsAnnotation([], await actionOf(snapshot, 'start', reason)) };
  const manifest = {
    apiVersion: apiVersionOf(NODE_ROLLOUT),
    kind: NODE_ROLLOUT.kind,
    metadata: { name, annotations },
    spec,
  };
  // An earlier release's CRD lacks some fields. Strict validation keeps the API server from dropping them in silence.
  const notYet = (spec.target?.nodeGroup ?? spec.olderThan) === undefined ? [404] : [400, 404, 422];
  const options = { query: { fieldValidation: 'Strict' } };
  const create = (): Promise<NodeRollout | undefined> =>
    unlessStatus(
      api.create(NODE_ROLLOUTS.path, manifest, options).then(NODE_ROLLOUTS.parse),
      ...notYet,
    ).catch((error: unknown) => {
      if (hasStatus(error, 409))
        throw new UserError(`A rollout named ${name} exists already; choose another --name.`);
      return explainRefusal(error);
    });

  let created = await create();
  if (!created) await installCrd(api);
  for (
    const giveUpAtMs = Date.now() + CRD_TIMEOUT_MS;
    !created && Date.now() < giveUpAtMs;
    created = await create()
  )
    await pause(200);
  if (!created)
    throw new UserError(
      'The NodeRollout CRD is installed, but the API server does not serve it yet. Try again.',
    );
  return created;
}

async function installCrd(api: KubeApi): Promise<void> {
  const crd = crdOf(NODE_ROLLOUT);
  try {
    if (!(await unlessStatus(api.create(CRDS, crd), 409)))
      await api.patch(crdPathOf(NODE_ROLLOUT), 'merge', crd);
  } catch (error) {
    throw new UserError(
      `Cannot install the NodeRollout CRD (${messageOf(error)}). Have an administrator run: mortise crds --rollouts | kubectl apply --server-side --force-conflicts -f -`,
    );
  }
}

async function actionOf(
  { api }: Snapshot,
  action: RolloutAction['action'],
  reason?: string,
): Promise<RolloutAction> {
  return { action, by: (await readUserName(api)) ?? 'unknown', reason, atMs: api.now() };
}

export async function editRollout(
  snapshot: Snapshot,
  rollout: NodeRollout,
  spec: Partial<RolloutSpec>,
  { action, reason }: Pick<RolloutAction, 'action' | 'reason'>,
): Promise<NodeRollout> {
  const record = await actionOf(snapshot, action, reason);
  const written = await editRolloutAs(snapshot.api, rollout, spec, record).catch(explainRefusal);
  if (!written) throw new UserError(`Rollout ${rollout.name} has just gone.`);
  return written;
}

/** Resolves to the rollout once a worker has seen this version of it. */
export async function awaitWorker({ api }: Snapshot, written: NodeRollout): Promise<NodeRollout> {
  for (const giveUpAtMs = Date.now() + ANSWER_TIMEOUT_MS; Date.now() < giveUpAtMs;) {
    const now = await readCustom(api, NODE_ROLLOUTS, written.name);
    if (now?.uid !== written.uid) return written;
    if ((now.status.observedGeneration ?? 0) >= written.generation) return now;
    await pause(100);
  }
  warn(
    'No Mortise worker has answered. The request is recorded, and takes effect once one is running with the rules of deploy/rbac.yaml.',
  );
  return written;
}

/** The policies go first, so that none creates another rollout. */
export async function removeRolloutCrds({ api }: Snapshot): Promise<void> {
  for (const { path, kind } of [POLICIES, NODE_ROLLOUTS])
    if (await unlessStatus(api.get(path, { query: { limit: '1' } }), 403, 404))
      await unlessStatus(api.delete(crdPathOf(kind)), 404).catch(explainRefusal);
}

export async function connectAws({ workerClusterName = '' }: Snapshot): Promise<AwsClients> {
  const [{ connectEc2 }, { awsClients }] = await Promise.all([
    import('../../clients/aws/call.js'),
    import('../../clients/aws/resources.js'),
  ]);
  return awsClients(await connectEc2(), workerClusterName);
}

/** The command reads AWS with its user's credentials, and not with Mortise's. */
export function explainAwsFailure(error: unknown): never {
  if (error instanceof Error && error.name === 'AwsError')
    throw new UserError(`With your AWS credentials, ${error.message}.`);
  return explainRefusal(error);
}
