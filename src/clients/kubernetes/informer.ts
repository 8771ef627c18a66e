import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import type { Identity } from '../../domain/kubernetes/objects.js';
import { describeUnreadable, type Unreadable } from '../../domain/kubernetes/unreadable.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Log } from '../log.js';
import { isWorthLogging, pause, reconnectDelayMs, withDeadline } from '../retry.js';
import type { CallOptions, KubeApi, Query } from './api.js';
import { hasStatus, KubeError, UnreadableObject } from './errors.js';

/** The server ends each watch after this long, so one that goes on longer has silently died. */
const WATCH_SECONDS = 45;
const WATCHDOG_MS = (WATCH_SECONDS + 10) * SECOND_MS;
const CRD_POLL_MS = 3 * SECOND_MS;
/** A resumed watch sends what was missed in one burst, so a gap this long means that it has caught up. */
const CAUGHT_UP_GAP_MS = 250;

export interface Resource<T> {
  path: string;
  query?: Query;
  /** The resource's CRD may be missing, and then it has no objects. */
  isCustom?: boolean;
  parse: (raw: unknown) => T;
  keyOf: (object: T) => string;
  /** Adds what only the last version shows. It is called for a watch's events alone, since a list may have missed some. */
  follows?: (before: T, after: T) => T;
  /** More indexes, for `group`. */
  groupOf?: (object: T) => string | undefined | (string | undefined)[];
}

/** What does not depend on the resource. */
export interface AnyInformer extends Pick<Informer<unknown>, 'run' | 'load' | 'problem' | 'unreadable'> {
  resource: { path: string };
  on(event: 'current', listener: () => void): unknown;
  on(event: 'unreadable', listener: (object: Unreadable) => void): unknown;
}

type Parsed<T> = { object: T } | { uid: string; unreadable: Unreadable };

const eventSchema = z.object({ type: z.string(), object: z.unknown() });
const versionSchema = z.object({
  metadata: z.object({ resourceVersion: z.string(), uid: z.string().default('') }),
});

/**
 * A parsed copy of one resource, kept up by list and watch. The library's informer does not page, stops at
 * the first error and cannot tell a silent stream from a quiet one.
 */
export class Informer<T> extends EventEmitter<{
  change: [before: T | undefined, after: T | undefined];
  current: [];
  /** An object has become unreadable, or readable again. */
  unreadable: [Unreadable];
}> {
  /** Why the copy may be behind, if it may. */
  problem: string | undefined = 'not listed yet';
  /** The objects that were skipped, by UID. */
  readonly unreadable = new Map<string, Unreadable>();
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
  async load(signal: AbortSignal, queries: readonly Query[] = [{}], namespace?: string): Promise<void> {
    try {
      const lists = await Promise.all(queries.map((query) => this.list({ query, signal }, namespace)));
      this.replace(
        lists.flatMap(({ items }) => items),
        undefined,
      );
    } catch (error) {
      this.problem = messageOf(error);
      if (!(await this.lacksCrd(error))) throw error;
    }
    this.problem = undefined;
  }

  /** Never rejects; resolves when the signal aborts. */
  async run(log: Log, signal: AbortSignal): Promise<void> {
    this.on(
      'unreadable',
      (object) => [...this.unreadable.values()].includes(object) && log.warn(describeUnreadable(object)),
    );
    const stopped = (): boolean => signal.aborted;
    let failures = 0;
    while (!stopped()) {
      try {
        const behindOf = await this.prepareWatch(signal);
        await withDeadline(WATCHDOG_MS, signal, (watchdog) => this.follow(watchdog, behindOf));
        failures = 0;
        await pause(50, signal); // A server that is shutting down ends every new watch at once.
      } catch (error) {
        if (stopped()) return;
        if (await this.lacksCrd(error)) {
          this.replace([], undefined);
          this.problem = undefined;
          await pause(CRD_POLL_MS, signal);
          continue;
        }
        failures = this.problem === undefined ? 1 : failures + 1;
        this.problem = messageOf(error);
        // As in client-go, a watch that merely broke is resumed. One that the server rejects starts with a new list.
        const isRejected = error instanceof KubeError && error.status !== 429;
        if (isRejected || error instanceof SyntaxError || error instanceof z.ZodError)
          this.resourceVersion = undefined;
        if (hasStatus(error, 410) && failures === 1) continue;
        if (isWorthLogging(failures))
          log.warn({ path: this.resource.path, error: this.problem }, 'Cannot watch; trying again');
        await pause(reconnectDelayMs(failures), signal);
      }
    }
  }

  private async lacksCrd(error: unknown): Promise<boolean> {
    const { isCustom = false, path } = this.resource;
    return isCustom && this.api.isNotServed(path, error).catch(() => false);
  }

  /** Lists, unless the watch can resume. After a break, it resolves to the version that the watch has to reach. */
  private async prepareWatch(signal: AbortSignal): Promise<bigint | undefined> {
    const { path, query } = this.resource;
    if (this.resourceVersion !== undefined) {
      if (this.problem === undefined) return undefined;
      const { metadata } = await this.api.page(path, { query: { ...query, limit: '1' }, signal });
      // The server's version is lower than ours only if etcd was restored from a backup.
      if (BigInt(metadata.resourceVersion) >= BigInt(this.resourceVersion))
        return BigInt(metadata.resourceVersion);
    }
    // Giving up on a throttled page would mean asking for all the earlier ones again.
    const { items, resourceVersion } = await this.list({ signal, retryForMs: Infinity });
    this.replace(items, resourceVersion);
    return undefined;
  }

  private list(
    options: CallOptions,
    namespace?: string,
  ): Promise<{ items: Parsed<T>[]; resourceVersion: string }> {
    const query = { ...this.resource.query, ...options.query };
    return this.api.list(inNamespace(this.resource.path, namespace), (raw) => this.reuse(this.parse(raw)), {
      ...options,
      query,
    });
  }

  /** A list is applied only once it is whole. Until then every object would be held twice, though few have changed. */
  private reuse(parsed: Parsed<T>): Parsed<T> {
    if (!('object' in parsed)) return parsed;
    const held = this.objects.get(this.resource.keyOf(parsed.object));
    return held !== undefined && isDeepStrictEqual(held, parsed.object) ? { object: held } : parsed;
  }

  private parse(raw: unknown): Parsed<T> {
    try {
      return { object: this.resource.parse(raw) };
    } catch (error) {
      if (!(error instanceof UnreadableObject)) throw error;
      return { uid: versionSchema.parse(raw).metadata.uid, unreadable: error.object };
    }
  }

  private replace(items: Parsed<T>[], resourceVersion: string | undefined): void {
    const listed = new Map<string, T>();
    const skipped = new Map<string, Unreadable>();
    for (const item of items) {
      if ('object' in item) listed.set(this.resource.keyOf(item.object), item.object);
      else skipped.set(item.uid, item.unreadable);
    }
    for (const uid of [...this.unreadable.keys(), ...skipped.keys()])
      this.noteUnreadable(uid, skipped.get(uid));
    for (const [key, object] of this.objects)
      if (!listed.has(key) && !skipped.has(uidOf(object))) this.store(key, undefined);
    for (const [key, object] of listed) this.store(key, object);
    this.resourceVersion = resourceVersion;
  }

  private async follow(signal: AbortSignal, behindOf: bigint | undefined): Promise<void> {
    const query = {
      ...this.resource.query,
      resourceVersion: this.resourceVersion ?? '',
      allowWatchBookmarks: 'true',
      timeoutSeconds: String(WATCH_SECONDS),
    };
    const lines = await this.api.watch(this.resource.path, { query, signal });
    const quiet = setTimeout(() => this.catchUp(), CAUGHT_UP_GAP_MS);
    if (behindOf === undefined) this.catchUp();
    try {
      for await (const line of lines) {
        const version = this.take(line);
        if (this.problem === undefined) continue;
        if (BigInt(version) >= (behindOf ?? 0)) this.catchUp();
        else quiet.refresh();
      }
    } finally {
      clearTimeout(quiet);
    }
    signal.throwIfAborted();
  }

  private catchUp(): void {
    if (this.problem === undefined) return;
    this.problem = undefined;
    this.emit('current');
  }

  /** Applies one event of a watch, and returns its version. */
  private take(line: string): string {
    const { type, object: raw } = eventSchema.parse(JSON.parse(line));
    if (type === 'ERROR') throw new KubeError(500, raw);
    const { resourceVersion, uid } = versionSchema.parse(raw).metadata;
    this.resourceVersion = resourceVersion;
    if (type === 'BOOKMARK') return resourceVersion;

    const isDeleted = type === 'DELETED';
    const parsed = this.parse(raw);
    this.noteUnreadable(uid, 'object' in parsed || isDeleted ? undefined : parsed.unreadable);
    // The last readable version of an object is kept until the object is deleted.
    const object =
      'object' in parsed ? parsed.object : isDeleted && this.all().find((one) => uidOf(one) === uid);
    if (!object) return resourceVersion;
    const key = this.resource.keyOf(object);
    const before = this.objects.get(key);
    this.store(key, isDeleted ? undefined : ((before && this.resource.follows?.(before, object)) ?? object));
    return resourceVersion;
  }

  private noteUnreadable(uid: string, object: Unreadable | undefined): void {
    const before = this.unreadable.get(uid);
    if (object) this.unreadable.set(uid, object);
    else this.unreadable.delete(uid);
    const changed = before?.problem === object?.problem ? undefined : (object ?? before);
    if (changed) this.emit('unreadable', changed);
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

/** The path of a namespaced resource's list, narrowed to one namespace if one is given. */
export function inNamespace(path: string, namespace: string | undefined): string {
  return namespace ? path.replace(/\/\w+$/, (resource) => `/namespaces/${namespace}${resource}`) : path;
}

function uidOf(object: unknown): string {
  return (object as Partial<Identity>).uid ?? '';
}
