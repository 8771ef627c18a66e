import { EventEmitter } from 'node:events';
import * as z from 'zod';
import { messageOf } from '../../domain/primitives/errors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Log } from '../log.js';
import { isWorthLogging, pause, reconnectDelayMs, withDeadline } from '../retry.js';
import { hasStatus, type KubeApi, KubeError, type Query } from './api.js';

/** The server ends each watch after this long, so one that goes on longer has silently died. */
const WATCH_SECONDS = 45;
const WATCHDOG_MS = (WATCH_SECONDS + 10) * SECOND_MS;
const CRD_POLL_MS = 3 * SECOND_MS;

export interface Resource<T> {
  path: string;
  query?: Query;
  /** Its CRD may be missing, and then it has no objects. */
  isCustom?: boolean;
  parse: (raw: unknown) => T;
  keyOf: (object: T) => string;
  /** More indexes, for `group`. */
  groupOf?: (object: T) => string | undefined | (string | undefined)[];
}

/** What does not depend on the resource. */
export interface AnyInformer extends Pick<Informer<unknown>, 'run' | 'load' | 'problem'> {
  resource: { path: string };
  on(event: 'current', listener: () => void): unknown;
}

const eventSchema = z.object({ type: z.string(), object: z.unknown() });
const versionSchema = z.object({ metadata: z.object({ resourceVersion: z.string() }) });

/**
 * A parsed copy of one resource, kept up by list and watch. The library's informer does not page, stops at
 * the first error and cannot tell a silent stream from a quiet one.
 */
export class Informer<T> extends EventEmitter<{
  change: [before: T | undefined, after: T | undefined];
  current: [];
}> {
  /** Why the copy may be behind, if it may. */
  problem: string | undefined = 'not listed yet';
  private readonly objects = new Map<string, T>();
  private readonly groups = new Map<string, Map<string, T>>();
  private resourceVersion: string | undefined;

  constructor(
    private readonly api: KubeApi,
    readonly resource: Resource<T>,
  ) {
    super();
  }

  get(key: string): T | undefined {
    return this.objects.get(key);
  }

  all(): T[] {
    return [...this.objects.values()];
  }

  group(name: string): T[] {
    return [...(this.groups.get(name)?.values() ?? [])];
  }

  /** Fills the copy once, with what any of these queries select, for a reader that does not watch. */
  async load(signal: AbortSignal, queries: readonly Query[] = [{}]): Promise<void> {
    const { path, parse, isCustom } = this.resource;
    try {
      const lists = await Promise.all(
        queries.map((query) =>
          this.api.list(path, parse, { query: { ...this.resource.query, ...query }, signal }),
        ),
      );
      this.replace(
        lists.flatMap(({ items }) => items),
        undefined,
      );
    } catch (error) {
      this.problem = messageOf(error);
      if (!isCustom || !hasStatus(error, 404)) throw error;
    }
    this.problem = undefined;
  }

  /** Never rejects; resolves when the signal aborts. */
  async run(log: Log, signal: AbortSignal): Promise<void> {
    const stopped = (): boolean => signal.aborted;
    let failures = 0;
    while (!stopped()) {
      try {
        if (this.resourceVersion === undefined) await this.relist(signal);
        await withDeadline(WATCHDOG_MS, signal, (watchdog) => this.follow(watchdog));
        failures = 0;
        await pause(50, signal); // A server that is shutting down ends every new watch at once.
      } catch (error) {
        if (stopped()) return;
        if (this.resource.isCustom && hasStatus(error, 404)) {
          this.replace([], undefined);
          this.problem = undefined;
          await pause(CRD_POLL_MS, signal);
          continue;
        }
        failures = this.problem === undefined ? 1 : failures + 1;
        this.problem = messageOf(error);
        // Only a list tells when we have caught up; a resumed watch replays the past without saying where it ends.
        this.resourceVersion = undefined;
        if (hasStatus(error, 410) && failures === 1) continue;
        if (isWorthLogging(failures))
          log.warn({ path: this.resource.path, error: this.problem }, 'Cannot watch; trying again');
        await pause(reconnectDelayMs(failures), signal);
      }
    }
  }

  private async relist(signal: AbortSignal): Promise<void> {
    const { path, parse, query } = this.resource;
    const { items, resourceVersion } = await this.api.list(path, parse, { query, signal });
    this.replace(items, resourceVersion);
  }

  private replace(items: T[], resourceVersion: string | undefined): void {
    const listed = new Map(items.map((object) => [this.resource.keyOf(object), object]));
    for (const key of this.objects.keys()) if (!listed.has(key)) this.store(key, undefined);
    for (const [key, object] of listed) this.store(key, object);
    this.resourceVersion = resourceVersion;
  }

  private async follow(signal: AbortSignal): Promise<void> {
    const { path, parse, keyOf } = this.resource;
    const query = {
      ...this.resource.query,
      resourceVersion: this.resourceVersion ?? '',
      allowWatchBookmarks: 'true',
      timeoutSeconds: String(WATCH_SECONDS),
    };
    const lines = await this.api.watch(path, { query, signal });
    if (this.problem !== undefined) {
      this.problem = undefined;
      this.emit('current');
    }
    for await (const line of lines) {
      const { type, object: raw } = eventSchema.parse(JSON.parse(line));
      if (type === 'ERROR') throw new KubeError(500, raw);
      this.resourceVersion = versionSchema.parse(raw).metadata.resourceVersion;
      if (type === 'BOOKMARK') continue;
      const object = parse(raw);
      this.store(keyOf(object), type === 'DELETED' ? undefined : object);
    }
    signal.throwIfAborted();
  }

  private groupsOf(object: T | undefined): string[] {
    return object === undefined
      ? []
      : [this.resource.groupOf?.(object)].flat().filter((group) => group !== undefined);
  }

  private store(key: string, after: T | undefined): void {
    const before = this.objects.get(key);
    for (const oldGroup of this.groupsOf(before)) {
      const members = this.groups.get(oldGroup);
      members?.delete(key);
      if (members?.size === 0) this.groups.delete(oldGroup);
    }
    if (after === undefined) {
      this.objects.delete(key);
    } else {
      this.objects.set(key, after);
      for (const group of this.groupsOf(after))
        this.groups.set(group, (this.groups.get(group) ?? new Map<string, T>()).set(key, after));
    }
    this.emit('change', before, after);
  }
}
