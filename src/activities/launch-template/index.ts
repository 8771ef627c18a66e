import { AwsError } from '../../clients/aws/call.js';
import { isRefusal } from '../../clients/kubernetes/errors.js';
import { NODE_CLASSES, readCustom } from '../../clients/kubernetes/karpenter.js';
import { familyOf, type NodeClassSpec } from '../../domain/api/ec2-node-class.js';
import { evidenceOf } from '../../domain/aws/evidence.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import { type Template, templateOf } from '../../domain/launch/template.js';
import {
  type Provision,
  type Recipe,
  type Refusal,
  refusalOf,
  type TemplateDeletion,
  type TemplateTarget,
} from '../../domain/node-claim/launch-record.js';
import { unconfirmedFinding } from '../../domain/node-class/findings.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import { findingOfFailure } from '../shared/failures.js';
import { assertInCharge, type OwnServices, StandingBy } from '../shared/services.js';
import { heartbeating, isRetry } from '../shared/temporal.js';

/** Each activity makes one attempt, so that its workflow can answer the launches that are waiting. */
export interface LaunchTemplateActivities {
  createLaunchTemplate: (target: TemplateTarget, recipe: Recipe) => Promise<Provision>;
  deleteLaunchTemplate: (target: TemplateTarget, id?: string) => Promise<TemplateDeletion>;
}

export function launchTemplateActivities(services: OwnServices | undefined): LaunchTemplateActivities {
  return {
    createLaunchTemplate: async ({ name }, recipe) =>
      services
        ? heartbeating((signal) => create(services, name, recipe, signal))
        : { outcome: 'refused', reason: 'LaunchFailed', message: NOT_OWN_MODE, clearsByItself: false },
    deleteLaunchTemplate: async ({ name }, id) =>
      services ? heartbeating((signal) => remove(services, name, id, signal)) : { outcome: 'left-alone' },
  };
}

export async function resolveTemplate(
  services: OwnServices,
  recipe: Recipe,
  spec: NodeClassSpec,
): Promise<Template | Refusal> {
  try {
    return templateOf(
      recipe,
      spec,
      await services.clusterDetails(familyOf(spec) === 'AL2023'),
      services.account,
    );
  } catch (error) {
    if (!(error instanceof AwsError)) throw error;
    const refusal = refusalOf(error.failure, `cluster/${services.account.cluster}`);
    const advice = 'Without EKS, pass --cluster-endpoint, --cluster-ca-bundle and --cluster-cidr.';
    return { ...refusal, reason: 'ClusterDetailsUnknown', message: `${refusal.message} ${advice}` };
  }
}

/** The user data is built here, from the class, because no history may hold it. */
async function create(
  services: OwnServices,
  name: string,
  recipe: Recipe,
  signal: AbortSignal,
): Promise<Provision> {
  const { templates } = services.aws;
  const subject = `launch-template/${name}`;
  const liveSpec = async (): Promise<NodeClassSpec | undefined> => {
    const nodeClass = await readCustom(services.api, NODE_CLASSES, recipe.nodeClass.name, signal);
    return nodeClass?.uid === recipe.nodeClass.uid && !nodeClass.deleting ? nodeClass.spec : undefined;
  };
  try {
    const existing = await templates.named(name);
    if (existing && evidenceOf(existing.tags, services.account).isOfOurClass)
      return { outcome: 'ready', id: existing.id };
    const spec = await liveSpec();
    const template = spec && (await resolveTemplate(services, recipe, spec));
    if (template && 'reason' in template) return { outcome: 'refused', ...template };
    if (template?.name !== name) return { outcome: 'outdated' };

    assertInCharge(services, signal);
    const id = existing ? undefined : await templates.create(template);
    if (!id) {
      const message = `EC2 has a launch template ${name}, and does not show it with this cluster's tags.`;
      return { outcome: 'refused', reason: 'LaunchFailed', message, clearsByItself: !existing };
    }
    services.log.info(
      { template: name, id, ec2nodeclass: recipe.nodeClass.name },
      'Created a launch template',
    );
    // A teardown that began meanwhile may have listed the templates without this one.
    return (await liveSpec()) ? { outcome: 'ready', id } : { outcome: 'outdated' };
  } catch (error) {
    if (error instanceof AwsError) return { outcome: 'refused', ...refusalOf(error.failure, subject) };
    const { message, clearsByItself } = obstacleOf(error, subject);
    return { outcome: 'refused', reason: 'LaunchFailed', message, clearsByItself };
  }
}

/** This deletes only by id, so that an attempt which runs late cannot hit a new template of the same name. */
async function remove(
  services: OwnServices,
  name: string,
  id: string | undefined,
  signal: AbortSignal,
): Promise<TemplateDeletion> {
  const { templates } = services.aws;
  const subject = `launch-template/${id ?? name}`;
  try {
    assertInCharge(services, signal);
    if (id) await templates.delete(id);
    const remaining = await templates.named(name);
    if (!remaining) {
      if (id) services.log.info({ template: name, id }, 'Deleted a launch template');
      return { outcome: 'gone' };
    }
    if (!evidenceOf(remaining.tags, services.account).isOfOurClass) return { outcome: 'left-alone' };
    return remaining.id === id
      ? { outcome: 'blocked', finding: unconfirmedFinding(subject) }
      : { outcome: 'found', id: remaining.id };
  } catch (error) {
    return {
      outcome: 'blocked',
      finding: obstacleOf(error, subject),
    };
  }
}

/** The caller shows the answer as its own blocker. A failure that may be passing is left to a retry instead. */
function obstacleOf(error: unknown, subject: string): Finding {
  if (error instanceof AwsError || error instanceof StandingBy || isRefusal(error) || isRetry())
    return findingOfFailure(error, subject);
  throw error;
}
