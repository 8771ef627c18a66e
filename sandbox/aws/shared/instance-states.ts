import { EventEmitter } from 'node:events';
import type { InstanceState } from '../../../src/domain/aws/instance.js';
import { editReply, errorReply, type Item, itemsOf, type Layer, withParams } from './call.js';

const STATE_CODES: Record<InstanceState, number> = {
  pending: 0,
  running: 16,
  'shutting-down': 32,
  terminated: 48,
  stopping: 64,
  stopped: 80,
};

// In moto's replies an instance's state follows its id.
const ID_THEN_STATE =
  /(<instanceId>(i-[0-9a-f]+)<\/instanceId>\s*<imageId>[^<]*<\/imageId>\s*<instanceState>).*?(<\/instanceState>)/gs;

/** moto ends an instance at once and is always consistent. This adds EC2's slow shutdown and its stale reads. */
export class InstanceStates extends EventEmitter<{ down: [instanceIds: string[]] }> {
  /** How long an instance stays `shutting-down`. */
  shutdownMs = 5000;
  private readonly terminatedAtMs = new Map<string, number>();
  private readonly launchTimes = new Map<string, string>();
  private readonly stateReasons = new Map<string, string>();
  private readonly held = new Set<string>();
  private readonly stale = new Map<string, InstanceState | 'not-found'>();

  /** Makes an instance older than it is. */
  backdate(id: string, ageMs: number): void {
    this.launchTimes.set(id, new Date(Date.now() - ageMs).toISOString());
  }

  /** Once terminated, the instance reads as a spot instance that EC2 took back. */
  reclaim(id: string): void {
    this.endFor(id, 'Server.SpotInstanceTermination');
  }

  /** Once terminated, the instance has this `StateReason`. */
  endFor(id: string, code: string): void {
    this.stateReasons.set(id, code);
  }

  /** Once terminated, the instance stays `shutting-down` until the returned function is called. */
  holdShutdown(id: string): () => void {
    this.held.add(id);
    return () => this.held.delete(id);
  }

  /** Reads give this answer, whatever is true, until the returned function is called. */
  misreport(id: string, state: InstanceState | 'not-found'): () => void {
    this.stale.set(id, state);
    return () => this.stale.delete(id);
  }

  isTerminated(id: string): boolean {
    return this.terminatedAtMs.has(id) && !this.isShuttingDown(id);
  }

  readonly shutdownLayer: Layer = async (call, next) => {
    const reply = await next(call);
    if (reply === 'lost' || reply.status !== 200) return reply;
    const isTermination = call.action === 'ec2:TerminateInstances';
    if (isTermination) {
      for (const id of call.instanceIds)
        if (!this.terminatedAtMs.has(id)) this.terminatedAtMs.set(id, Date.now() + this.shutdownMs);
    }
    if (isTermination || call.action === 'ec2:StopInstances') this.emit('down', call.instanceIds);
    if (call.action !== 'ec2:DescribeInstances') return reply;
    const body = withStates(reply.body, (id) => (this.isShuttingDown(id) ? 'shutting-down' : undefined));
    const isEdited = [...this.launchTimes.keys(), ...this.stateReasons.keys()].some((id) =>
      body.includes(id),
    );
    return isEdited ? editReply({ ...reply, body }, this.editDetails) : { ...reply, body };
  };

  /** moto would filter by the state that it knows, in which an instance that is shutting down has ended. */
  readonly stateFilterLayer: Layer = async (call, next) => {
    const filter = [...call.params].find(([, value]) => value === 'instance-state-name')?.[0];
    if (call.action !== 'ec2:DescribeInstances' || !filter) return next(call);
    const prefix = filter.replace(/Name$/, 'Value.');
    const wanted = [...call.params].filter(([key]) => key.startsWith(prefix)).map(([, state]) => state);
    const addTerminated = (params: URLSearchParams): void =>
      params.set(`${prefix}${wanted.length + 1}`, 'terminated');
    const reply = await next(wanted.includes('shutting-down') ? withParams(call, addTerminated) : call);
    return editReply(reply, (body) =>
      keepInstances(body, ({ instanceState }) => wanted.includes((instanceState as { name: string }).name)),
    );
  };

  readonly staleLayer: Layer = async (call, next) => {
    if (call.action !== 'ec2:DescribeInstances') return next(call);
    const hidden = call.instanceIds.filter((id) => this.stale.get(id) === 'not-found');
    if (hidden.length > 0 && call.params.has('InstanceId.1')) {
      const message = `The instance IDs '${hidden.join(', ')}' do not exist`;
      return errorReply(call, 400, 'InvalidInstanceID.NotFound', message);
    }
    const reply = await next(call);
    if (reply === 'lost') return reply;
    const body = withStates(reply.body, (id) => {
      const state = this.stale.get(id);
      return state === 'not-found' ? undefined : state;
    });
    const isEdited = [...this.stale].some(([id, state]) => state === 'not-found' && body.includes(id));
    return isEdited ? editReply({ ...reply, body }, this.dropHidden) : { ...reply, body };
  };

  private readonly dropHidden = (body: Item): void =>
    keepInstances(body, ({ instanceId }) => this.stale.get(String(instanceId)) !== 'not-found');

  private readonly editDetails = (body: Item): void => {
    for (const instance of itemsOf(body, 'reservationSet').flatMap((reservation) =>
      itemsOf(reservation, 'instancesSet'),
    )) {
      const id = String(instance.instanceId);
      instance.launchTime = this.launchTimes.get(id) ?? instance.launchTime;
      if (this.stateReasons.has(id)) instance.stateReason = { code: this.stateReasons.get(id) };
    }
  };

  isShuttingDown(id: string): boolean {
    const atMs = this.terminatedAtMs.get(id);
    return atMs !== undefined && (this.held.has(id) || Date.now() < atMs);
  }
}

function keepInstances(body: Item, isKept: (instance: Item) => boolean): void {
  for (const reservation of itemsOf(body, 'reservationSet'))
    reservation.instancesSet = { item: itemsOf(reservation, 'instancesSet').filter(isKept) };
}

function withStates(xml: string, stateOf: (id: string) => InstanceState | undefined): string {
  return xml.replace(ID_THEN_STATE, (whole, before: string, id: string, after: string) => {
    const state = stateOf(id);
    return state ? `${before}<code>${STATE_CODES[state]}</code><name>${state}</name>${after}` : whole;
  });
}
