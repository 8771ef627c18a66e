import { EventEmitter, once } from 'node:events';
import { pause } from '../../clients/retry.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Layer } from './call.js';

/** moto serves one call at a time, so its own long poll would hold up every other. */
export class LongPolls {
  private readonly sends = new EventEmitter().setMaxListeners(0);

  readonly layer: Layer = async (call, next) => {
    if (call.action !== 'sqs:ReceiveMessage') {
      const reply = await next(call);
      if (call.action === 'sqs:SendMessage') this.sends.emit('sent');
      return reply;
    }
    const request = JSON.parse(call.body) as { WaitTimeSeconds?: number };
    const giveUpAtMs = Date.now() + (request.WaitTimeSeconds ?? 0) * SECOND_MS;
    const short = { ...call, body: JSON.stringify({ ...request, WaitTimeSeconds: 0 }) };
    for (;;) {
      const round = new AbortController();
      const sent = once(this.sends, 'sent', round).catch(() => undefined);
      const reply = await next(short);
      const isEmpty = reply !== 'lost' && reply.status === 200 && !reply.body.includes('ReceiptHandle');
      // A message that comes back after its visibility timeout announces nothing.
      if (isEmpty && Date.now() < giveUpAtMs) await Promise.race([sent, pause(SECOND_MS)]);
      round.abort();
      if (!isEmpty || Date.now() >= giveUpAtMs || call.isAbandoned()) return reply;
    }
  };
}
