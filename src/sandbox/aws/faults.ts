import { once } from 'node:events';
import { fullBucket } from '../../clients/aws/pacer.js';
import { errorReply, type Call, type Layer, type Reply } from './call.js';

export interface Fault {
  /** `lose-reply` carries the call out first. `hang` drops it unanswered once the fault is lifted. */
  effect: 'deny' | 'throttle' | 'outage' | 'lose-reply' | 'hang';
  /** Left out, every call is hit. */
  action?: string;
  when?: (call: Call) => boolean;
  times?: number;
}

/** What AWS does to callers and moto never does. */
export class Faults {
  private readonly active = new Set<Fault & { lifted: AbortController }>();

  /** Returns the function that lifts it. */
  inject(fault: Fault): () => void {
    const own = { ...fault, lifted: new AbortController() };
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
  }

  readonly layer: Layer = async (call, next) => {
    const fault = [...this.active].find(
      ({ action = call.action, when }) => action === call.action && (when?.(call) ?? true),
    );
    if (fault?.times !== undefined && --fault.times === 0) this.active.delete(fault);
    switch (fault?.effect) {
      case 'deny':
        return denial(call);
      case 'throttle':
        return errorReply(503, 'RequestLimitExceeded', 'Request limit exceeded.');
      case 'outage':
        return 'lost';
      case 'lose-reply':
        await next(call);
        return 'lost';
      case 'hang':
        await once(fault.lifted.signal, 'abort');
        return 'lost';
      case undefined:
        return next(call);
    }
  };
}

function denial({ action }: Call): Reply {
  const message = `You are not authorized to perform ${action}. Encoded authorization failure message: ${Math.random()}`;
  return errorReply(403, 'UnauthorizedOperation', message);
}
