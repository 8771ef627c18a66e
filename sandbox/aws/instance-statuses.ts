import { HOUR_MS } from '../../src/domain/primitives/time.js';
import { type Layer, xmlReply } from './shared/call.js';

interface Trouble {
  impaired?: 'instance' | 'system' | 'attached-ebs';
  event?: { code: string; description?: string };
  sinceMs: number;
}

/** moto's instances pass every status check, and have no event. */
export class InstanceStatuses {
  private readonly troubles = new Map<string, Trouble>();

  /** With no trouble, the instance is well again. */
  set(instanceId: string, trouble?: Omit<Trouble, 'sinceMs'>): void {
    if (trouble) this.troubles.set(instanceId, { ...trouble, sinceMs: Date.now() });
    else this.troubles.delete(instanceId);
  }

  readonly layer: Layer = (call, next) => {
    if (call.action !== 'ec2:DescribeInstanceStatus' || !call.params.has('Filter.1.Name')) return next(call);
    const filters = [...call.params]
      .filter(([name]) => /^Filter\.\d+\.Name$/.test(name))
      .map(([, value]) => value);
    const passes = ({ impaired, event }: Trouble, filter: string): boolean =>
      filter === 'event.code'
        ? [...call.params.values()].includes(event?.code ?? '')
        : filter === `${impaired ?? ''}-status.status`;

    const item = [...this.troubles]
      .filter(([, trouble]) => filters.every((filter) => passes(trouble, filter)))
      .map(([instanceId, { impaired, event, sinceMs }]) => {
        const failing = {
          status: 'impaired',
          details: {
            item: [
              { name: 'reachability', status: 'failed', impairedSince: new Date(sinceMs).toISOString() },
            ],
          },
        };
        const notBefore = new Date(sinceMs + 14 * 24 * HOUR_MS).toISOString();
        return {
          instanceId,
          instanceStatus: impaired === 'instance' ? failing : { status: 'ok' },
          systemStatus: impaired === 'system' ? failing : { status: 'ok' },
          attachedEbsStatus: impaired === 'attached-ebs' ? failing : { status: 'ok' },
          eventsSet: {
            item: event
              ? [
                  {
                    instanceEventId: `instance-event-${sinceMs}`,
                    description: 'Scheduled.',
                    notBefore,
                    ...event,
                  },
                ]
              : [],
          },
        };
      });
    return Promise.resolve(xmlReply({ DescribeInstanceStatusResponse: { instanceStatusSet: { item } } }));
  };
}
