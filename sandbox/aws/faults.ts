import { once, setMaxListeners } from 'node:events';
import { fullBucket } from '../../src/clients/token-bucket.js';
import { type Call, errorReply, type Layer, type Reply } from './shared/call.js';
import { PolicySimulator } from './simulator.js';

export interface Fault {
  /** `lose-reply` carries the call out first, and `ignore` reports success without doing so. Once the fault is lifted, `hang` drops it and `delay` lets it through. A reply is given in place of moto's. */
  effect: 'deny' | 'throttle' | 'outage' | 'lose-reply' | 'hang' | 'delay' | 'ignore' | Reply;
  /** Left out, every call is hit. */
  action?: string;
  when?: (call: Call) => boolean;
  times?: number;
}

/** What AWS does to callers and moto never does. */
export class Faults {
  simulator = new PolicySimulator();
  private readonly active = new Set<Fault & { lifted: AbortController }>();

  private readonly policies = new Map<string, readonly string[]>();

  /** An access key that is denied every other action. */
  keyAllowing(actions: readonly string[]): string {
    const key = `limited${this.policies.size}`;
    this.policies.set(key, actions);
    return key;
  }

  /** Returns the function that lifts it. */
  inject(fault: Fault): () => void {
    const own = { ...fault, lifted: new AbortController() };
    setMaxListeners(0, own.lifted.signal);
    this.active.add(own);
    return () => {
      this.active.delete(own);
      own.lifted.abort();
    };
  }

  /** A token bucket, as EC2 keeps for each action. */
  limit(action: string, size: number, perSecond: number): () => void {
    const bucket = fullBucket(size, perSecond);
    return this.inject({ effect: 'throttle', action, when: () => !bucket.tryRemoveTokens(1) });
  }

  clear(): void {
    for (const { lifted } of this.active) lifted.abort();
    this.active.clear();
    this.simulator = new PolicySimulator();
  }

  private simulate(call: Call): Reply {
    const action = call.params.get('ActionNames.member.1') ?? '';
    return this.simulator.answer(
      call,
      [...this.active].some((fault) => fault.effect === 'deny' && fault.action === action),
    );
  }

  readonly layer: Layer = async (call, next) => {
    if (this.policies.get(call.accessKey)?.includes(call.action) === false) return denial(call);
    const fault = [...this.active].find(
      ({ action = call.action, when }) => action === call.action && (when?.(call) ?? true),
    );
    if (fault?.times !== undefined && --fault.times === 0) this.active.delete(fault);
    switch (fault?.effect) {
      case 'deny':
        return denial(call);
      case 'throttle':
        return call.action.startsWith('ec2:')
          ? errorReply(call, 503, 'RequestLimitExceeded', 'Request limit exceeded.')
          : errorReply(call, 400, 'ThrottlingException', 'Rate exceeded');
      case 'ignore':
        return { status: 200, body: '<Response/>' };
      case 'outage':
        return 'lost';
      case 'lose-reply':
        await next(call);
        return 'lost';
      case 'hang':
        await once(fault.lifted.signal, 'abort');
        return 'lost';
      case 'delay':
        await once(fault.lifted.signal, 'abort');
        return next(call);
      default:
        if (!fault && call.action === 'iam:SimulatePrincipalPolicy') return this.simulate(call);
        return fault?.effect ?? next(call);
    }
  };
}

function denial(call: Call): Reply {
  const message = `You are not authorized to perform ${call.action}.`;
  if (!call.action.startsWith('ec2:')) return errorReply(call, 403, 'AccessDenied', message);
  return errorReply(
    call,
    403,
    'UnauthorizedOperation',
    `${message} Encoded authorization failure message: ${Math.random()}`,
  );
}
