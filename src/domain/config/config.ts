// The file of `--config`: hooks and notifications. No message about it quotes a value, since that may be a URL.
import * as z from 'zod';
import { type ConfiguredHook, HOOK_POINTS } from '../annotations/hook-run.js';
import { exactlyOneOf, excludes, fieldName, type FieldPath, parseSpec, withRules } from '../api/rules.js';
import { readDocuments } from '../manifests/documents.js';
import { messageOf } from '../primitives/errors.js';
import { parseSelector } from '../primitives/label-selectors.js';
import { withoutUrls } from '../primitives/text.js';
import { parseDuration } from '../primitives/time.js';

export const NOTIFICATION_EVENTS = [
  'stuck',
  'unstuck',
  'terminated',
  'rollout-started',
  'approval-needed',
  'rollout-halted',
  'rollout-complete',
  'repair',
  'leak',
] as const;

/** A blocked Node carries every hook's settings, and one ConfigMap every notification's queue. */
const MAX_HOOKS = 20;
const MAX_NOTIFICATIONS = 5;

const name = z
  .string()
  .regex(
    /^[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i,
    'must be up to 63 letters, digits and ._-, with a letter or a digit at each end',
  );
const variable = z
  .string()
  .regex(/^[A-Za-z_]\w*$/, 'must be the name of an environment variable, and not its value');
const url = z.string().refine(isHttpUrl, 'must be a URL that starts with https:// or http://');
const nonBlank = z.string().regex(/\S/, 'must not be empty');
const duration = z
  .string('must be a duration such as 90s, 10m or 1h30m')
  .transform((text) => parseDuration(text) ?? 0)
  .refine((durationMs) => durationMs > 0, 'must be a duration such as 90s, 10m or 1h30m');
const selector = z.string().superRefine((text, context) => {
  try {
    parseSelector(text);
  } catch (error) {
    context.addIssue({ code: 'custom', message: messageOf(error).replace(/\.$/, '') });
  }
});

const endpoint = {
  url: url.optional(),
  urlEnv: variable.optional(),
  headersEnv: z
    .record(z.string().regex(/^[\w-]+$/), variable, {
      error: "must map a header's name to the variable that holds its value",
    })
    .optional(),
  caFile: nonBlank.optional(),
};
const oneUrl = exactlyOneOf('url', 'urlEnv');

const hook = withRules(
  z.strictObject({
    name,
    at: z.enum(HOOK_POINTS),
    nodeSelector: selector.optional(),
    ...endpoint,
    workflow: z.strictObject({ type: nonBlank.max(200), taskQueue: nonBlank.max(200) }).optional(),
    promql: withRules(z.strictObject({ ...endpoint, query: nonBlank }), oneUrl).optional(),
    timeout: duration.prefault('1h'),
    onTimeout: z.enum(['block', 'continue']).default('block'),
  }),
  exactlyOneOf('url', 'urlEnv', 'workflow', 'promql'),
  excludes('workflow', 'headersEnv', 'caFile'),
  {
    ...excludes('promql', 'headersEnv', 'caFile'),
    message: "a query's headersEnv and caFile go under promql",
  },
);

const notification = withRules(
  z.strictObject({
    name,
    ...endpoint,
    format: z.enum(['slack', 'json']).default('json'),
    events: z
      .array(z.enum(NOTIFICATION_EVENTS))
      .min(1, 'must name at least one event')
      .default(['stuck', 'unstuck', 'approval-needed', 'rollout-halted']),
    stuckAfter: duration.prefault('15m'),
  }),
  oneUrl,
);

const configSchema = z.strictObject({
  hooks: z.array(hook).max(MAX_HOOKS, `can have ${MAX_HOOKS} at most`).default([]),
  notifications: z
    .array(notification)
    .max(MAX_NOTIFICATIONS, `can have ${MAX_NOTIFICATIONS} at most`)
    .default([]),
});

export type ConfigFile = z.output<typeof configSchema>;
export type EndpointSettings = z.output<z.ZodObject<typeof endpoint>>;
export type NotificationEvent = (typeof NOTIFICATION_EVENTS)[number];

export interface ConfigFault {
  line?: number;
  field?: string;
  message: string;
}

export interface ReadConfig {
  /** Absent if there are faults. */
  file?: ConfigFile;
  faults: ConfigFault[];
  faultAt: (path: FieldPath, message: string) => ConfigFault;
}

export function isHttpUrl(text: string): boolean {
  return /^https?:\/\/\S+$/i.test(text) && URL.canParse(text);
}

/** Whether a document that is no Kubernetes object was meant as a config file. */
export function looksLikeConfig(value: unknown): boolean {
  return (
    typeof value === 'object' &&
    value !== null &&
    !('kind' in value) &&
    Object.keys(configSchema.shape).some((key) => key in value)
  );
}

/** A file with nothing but comments configures nothing. */
export function readConfig(text: string): ReadConfig {
  const documents = readDocuments(text);
  const [first = { value: {}, lineOf: () => 1 }, second] = documents.flatMap((document) =>
    'value' in document ? document : [],
  );
  const faultAt: ReadConfig['faultAt'] = (path, message) => ({
    line: first.lineOf(path),
    field: fieldName(path) || undefined,
    message,
  });
  const syntax = documents.flatMap((document) =>
    'message' in document ? { ...document, message: withoutUrls(document.message) } : [],
  );
  if (syntax.length > 0) return { faults: syntax, faultAt };
  if (second)
    return {
      faults: [{ line: second.lineOf([]), message: 'begins a second document; the config is one' }],
      faultAt,
    };

  const { spec: file, problems } = parseSpec(configSchema, first.value);
  const repeated = (['hooks', 'notifications'] as const).flatMap((list) => {
    // A hook is skipped by its name, so two points cannot share one.
    const names = (file?.[list] ?? []).map(({ name }) => name);
    return names.flatMap((one, index) =>
      names.indexOf(one) < index ? faultAt([list, index, 'name'], 'is given twice') : [],
    );
  });
  const faults = [...problems.map(({ path, message }) => faultAt(path.slice(1), message)), ...repeated];
  return { file: faults.length > 0 ? undefined : file, faults, faultAt };
}

/** Without `bool`, `== 0` keeps only the samples that are zero, and a gate passes only if none is. */
export function neverPasses(query: string): boolean {
  return /==\s*0(\.0*)?[\s)]*$/.test(query) && !/\b(absent|count|unless|or|and)\b/.test(query);
}

export function configuredHookOf({
  name,
  at,
  nodeSelector,
  workflow,
  promql,
  timeout,
  onTimeout,
}: ConfigFile['hooks'][number]): ConfiguredHook {
  return {
    name,
    at,
    kind: workflow ? 'workflow' : promql ? 'promql' : 'http',
    nodeSelector,
    timeoutMs: timeout,
    onTimeout,
    workflow,
  };
}
