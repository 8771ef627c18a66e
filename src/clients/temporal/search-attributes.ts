import type { Client } from '@temporalio/client';
import { messageOf } from '../../domain/primitives/errors.js';
import { SEARCH_ATTRIBUTES } from '../../domain/temporal/names.js';
import type { Log } from '../log.js';
import { boundedCall, GRPC, hasGrpcCode } from './client.js';

/** Temporal's `IndexedValueType`. */
const WIRE_TYPES = { KEYWORD: 2, KEYWORD_LIST: 7 } as const;
const KEYS = Object.values(SEARCH_ATTRIBUTES);

/** Registers our search attributes where the server lets us, and knows whether they can be used. */
export class SearchAttributeRegistry {
  private known: Promise<boolean> | undefined;
  private checking: Promise<boolean> | undefined;
  private warned = false;

  constructor(
    private readonly client: Client,
    private readonly log: Log,
  ) {}

  /** The last answer. Only the first call waits for Temporal, and none rejects: the attributes are optional. */
  usable(): Promise<boolean> {
    return (this.known ??= this.check(false));
  }

  /** An administrator may add the attributes at any time. A check that fails changes nothing. */
  async refresh(): Promise<void> {
    this.known = Promise.resolve(await this.check(await this.usable()));
  }

  /** The server has rejected them, as it does once its database is lost. */
  forget(): void {
    this.known = undefined;
  }

  private async check(fallback: boolean): Promise<boolean> {
    try {
      return await (this.checking ??= this.ensure().finally(() => (this.checking = undefined)));
    } catch (error) {
      this.log.warn(
        { error: messageOf(error) },
        `Cannot check the search attributes; ${fallback ? 'still using' : 'working without'} them`,
      );
      return fallback;
    }
  }

  private async ensure(): Promise<boolean> {
    if (await this.probe()) return true;
    try {
      await this.register();
    } catch (error) {
      if (hasGrpcCode(error, GRPC.unavailable, GRPC.deadlineExceeded)) throw error;
      const fields = { error: messageOf(error), attributes: KEYS.map(({ name, type }) => `${name}=${type}`) };
      if (!this.warned) this.log.warn(fields, 'Cannot register the search attributes; working without them');
      this.warned = true;
    }
    return this.probe();
  }

  /** This probes with a query, because Temporal Cloud refuses even to list attributes. */
  private async probe(): Promise<boolean> {
    try {
      await boundedCall(this.client, () =>
        this.client.workflow.count(KEYS.map(({ name }) => `${name} = "-"`).join(' AND ')),
      );
      return true;
    } catch (error) {
      if (hasGrpcCode(error, GRPC.invalidArgument, GRPC.permissionDenied, GRPC.unimplemented)) return false;
      throw error;
    }
  }

  private register(): Promise<void> {
    const { operatorService } = this.client.connection;
    const { namespace } = this.client.options;
    return boundedCall(this.client, async () => {
      const { customAttributes } = await operatorService.listSearchAttributes({ namespace });
      const missing = KEYS.filter(({ name }) => !(name in customAttributes));
      const searchAttributes = Object.fromEntries(missing.map(({ name, type }) => [name, WIRE_TYPES[type]]));
      if (missing.length > 0) await operatorService.addSearchAttributes({ namespace, searchAttributes });
    });
  }
}
