import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import pLimit from 'p-limit';
import type { Labels } from '../../../src/domain/primitives/label-selectors.js';
import {
  type Call,
  editReply,
  errorReply,
  type Handler,
  type Item,
  itemsOf,
  type Layer,
  type Reply,
  xmlReply,
} from './call.js';
import type { InstanceStates } from './instance-states.js';

interface Pool {
  capacityType: string;
  instanceType: string;
  subnetId: string;
}

export interface Boot {
  instanceId: string;
  zone: string;
  imageId: string;
  /** Set for a member of an Auto Scaling group. */
  labels?: Labels;
}

const CONFIG = 'LaunchTemplateConfigs.1';

/** Instant fleets, on moto's RunInstances. Its own CreateFleet forgets tokens, groups and profiles, and never runs out. */
export class Fleets extends EventEmitter<{ boot: [Boot] }> {
  /** The error code with which a pool refuses, if it does. The first that does not is taken. */
  refusal: (pool: Pool) => string | undefined = () => undefined;
  /** The `StateReason` with which EC2 ends each instance just after it has accepted the launch, as for a KMS key that may not be used. */
  failsAfterLaunch: string | undefined;
  /** AWS does not say how long it remembers a token. */
  remembersTokens = true;
  private readonly answered = new Map<string, { body: string; reply: Reply }>();
  private readonly oneAtATime = pLimit(1);

  constructor(private readonly instances: InstanceStates) {
    super();
  }

  reset(): void {
    this.failsAfterLaunch = undefined;
    this.refusal = () => undefined;
    this.remembersTokens = true;
  }

  readonly layer: Layer = (call, next) =>
    call.action === 'ec2:CreateFleet' ? this.oneAtATime(() => this.answer(call, next)) : next(call);

  private async answer(call: Call, next: Handler): Promise<Reply | 'lost'> {
    const token = call.params.get('ClientToken') ?? randomUUID();
    const earlier = this.remembersTokens ? this.answered.get(token) : undefined;
    if (earlier?.body === call.body) return earlier.reply;
    if (earlier)
      return errorReply(call, 400, 'IdempotentParameterMismatch', 'The token was used with other arguments.');

    const reply = await this.launch(call, next);
    if (reply !== 'lost' && reply.status === 200) this.answered.set(token, { body: call.body, reply });
    return reply;
  }

  private async launch(call: Call, next: Handler): Promise<Reply | 'lost'> {
    const LaunchTemplateName =
      call.params.get(`${CONFIG}.LaunchTemplateSpecification.LaunchTemplateName`) ?? '';
    let template: Item = {};
    const described = editReply(
      await next(derived(call, 'DescribeLaunchTemplateVersions', { LaunchTemplateName })),
      (body) => {
        template = itemsOf(body, 'launchTemplateVersionSet')[0]?.launchTemplateData as Item;
      },
    );
    if (described === 'lost' || described.status !== 200) return described;

    const pools = poolsOf(call);
    const pool = pools.find((candidate) => !this.refusal(candidate));
    const errorMessage = 'No instance was launched.';
    const errorOf = (refused: Pool): Item => ({ errorCode: this.refusal(refused), errorMessage });
    if (!pool) return fleetReply({ errorSet: { item: pools.map(errorOf) } });

    // Karpenter asks for several at once.
    const count = Number(call.params.get('TargetCapacitySpecification.TotalTargetCapacity') ?? 1);
    const launched: Item[] = [];
    while (launched.length < count) {
      const before = launched.length;
      const ran = editReply(
        await next(derived(call, 'RunInstances', runParams(call, template, pool))),
        (body) => {
          launched.push(...itemsOf(body, 'instancesSet'));
        },
      );
      if (launched.length === before) return ran;
    }

    const instanceIds = launched.map(({ instanceId }) => String(instanceId));
    const zone = String((launched[0]?.placement as Item).availabilityZone);
    const imageId = String(template.imageId);
    for (const instanceId of instanceIds) {
      if (this.failsAfterLaunch) {
        this.instances.endFor(instanceId, this.failsAfterLaunch);
        await next({
          ...derived(call, 'TerminateInstances', { 'InstanceId.1': instanceId }),
          instanceIds: [instanceId],
        });
      }
      this.emit('boot', { instanceId, zone, imageId });
    }
    const { instanceType, subnetId, capacityType } = pool;
    const item = {
      launchTemplateAndOverrides: { overrides: { instanceType, subnetId, availabilityZone: zone, imageId } },
      lifecycle: capacityType,
      instanceIds: { item: instanceIds },
      instanceType,
    };
    return fleetReply({ fleetInstanceSet: { item: [item] } });
  }
}

function fleetReply(fields: Item): Reply {
  return xmlReply({ CreateFleetResponse: { fleetId: `fleet-${randomUUID()}`, ...fields } });
}

function derived(call: Call, Action: string, fields: Record<string, string>): Call {
  const params = new URLSearchParams({ Action, Version: '2016-11-15', ...fields });
  return { ...call, action: `ec2:${Action}`, params, body: params.toString() };
}

function poolsOf({ params }: Call): Pool[] {
  const capacityType = params.get('TargetCapacitySpecification.DefaultTargetCapacityType') ?? 'on-demand';
  return [...params]
    .filter(([name]) => name.startsWith(`${CONFIG}.Overrides.`) && name.endsWith('.InstanceType'))
    .map(([name, instanceType]) => ({
      capacityType,
      instanceType,
      subnetId: params.get(name.replace(/InstanceType$/, 'SubnetId')) ?? '',
    }));
}

function runParams(
  { params }: Call,
  template: Item,
  { capacityType, instanceType, subnetId }: Pool,
): Record<string, string> {
  const [networkInterface = {}] = itemsOf(template, 'networkInterfaceSet');
  const groups = [
    (networkInterface.groupSet as { groupId?: string | string[] } | undefined)?.groupId ?? [],
  ].flat();
  const [tagged = 'none'] =
    [...params].find(([name, value]) => name.endsWith('.ResourceType') && value === 'instance') ?? [];
  const prefix = tagged.replace('ResourceType', '');
  return {
    MinCount: '1',
    MaxCount: '1',
    ImageId: String(template.imageId),
    InstanceType: instanceType,
    SubnetId: subnetId,
    'IamInstanceProfile.Name': String((template.iamInstanceProfile as Item).name),
    ...(capacityType === 'spot' && { 'InstanceMarketOptions.MarketType': 'spot' }),
    ...Object.fromEntries(groups.map((id, index) => [`SecurityGroupId.${index + 1}`, id])),
    ...Object.fromEntries(
      [...params]
        .filter(([name]) => name.startsWith(prefix))
        .map(([name, value]) => [name.replace(prefix, 'TagSpecification.1.'), value]),
    ),
  };
}
