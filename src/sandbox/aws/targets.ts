import type { Layer } from './call.js';
import { editReply, type Item, membersOf } from './xml-lists.js';

/** moto deregisters a target at once. A load balancer reports it as `draining` first. */
export class DrainingTargets {
  private readonly draining = new Set<string>();

  /** Wherever it is registered, the instance reads as draining. */
  begin(instanceId: string): void {
    this.draining.add(instanceId);
  }

  readonly layer: Layer = async (call, next) => {
    if (call.action !== 'elasticloadbalancing:DescribeTargetHealth') return next(call);
    return editReply(await next(call), (body) => {
      for (const member of membersOf(body, 'TargetHealthDescriptions'))
        if (this.draining.has(String((member.Target as Item).Id)))
          member.TargetHealth = { State: 'draining' };
    });
  };
}
