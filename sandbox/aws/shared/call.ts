import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import XMLBuilder from 'fast-xml-builder';
import { XMLParser } from 'fast-xml-parser';

/** One request to the emulated AWS. */
export interface Call {
  /** As IAM spells it: `ec2:TerminateInstances`. */
  action: string;
  accessKey: string;
  params: URLSearchParams;
  instanceIds: string[];
  path: string;
  headers: IncomingHttpHeaders;
  body: string;
  isAbandoned: () => boolean;
}

export interface Reply {
  status: number;
  body: string;
  contentType?: string;
  /** EKS names an error in a header alone. */
  errorType?: string;
}

/** Stands between a caller and moto. A `'lost'` reply drops the connection. */
export type Handler = (call: Call) => Promise<Reply | 'lost'>;
export type Layer = (call: Call, next: Handler) => Promise<Reply | 'lost'>;

export function parseCall({ url: path = '/', method, headers, socket }: IncomingMessage, body: string): Call {
  const [, accessKey = '', service = ''] =
    /Credential=([^/]+)\/[^/]+\/[^/]+\/([^/]+)\//.exec(headers.authorization ?? '') ?? [];
  const params = new URLSearchParams(body);
  const operation =
    params.get('Action') ??
    (service === 'eks' ? eksOperationOf(method, path) : undefined) ??
    String(headers['x-amz-target'] ?? path)
      .split('.')
      .at(-1) ??
    '';
  const instanceIds = [...params.values()].filter((value) => /^i-[0-9a-f]+$/.test(value));
  return {
    action: `${service}:${operation}`,
    accessKey,
    params,
    instanceIds,
    path,
    headers,
    body,
    isAbandoned: () => socket.destroyed,
  };
}

function eksOperationOf(method: string | undefined, path: string): string | undefined {
  if (path.endsWith('/update-config')) return 'UpdateNodegroupConfig';
  if (path.endsWith('/update-version')) return 'UpdateNodegroupVersion';
  if (path.includes('/node-groups')) return method === 'POST' ? 'CreateNodegroup' : 'DescribeNodegroup';
  if (method === 'POST') return undefined;
  if (method === 'DELETE') return 'DeleteCluster';
  return path.includes('/access-entries') ? 'ListAccessEntries' : 'DescribeCluster';
}

/** Each of the three protocols has its own shape of error. */
export function errorReply({ action, headers }: Call, status: number, code: string, message: string): Reply {
  if ('x-amz-target' in headers || action.startsWith('eks:'))
    return {
      status,
      body: JSON.stringify({ __type: code, message }),
      contentType: 'application/x-amz-json-1.1',
    };
  const error = `<Error><Code>${code}</Code><Message>${message}</Message></Error>`;
  return {
    status,
    body: action.startsWith('ec2:')
      ? `<Response><Errors>${error}</Errors></Response>`
      : `<ErrorResponse>${error}</ErrorResponse>`,
  };
}

export type Item = Record<string, unknown>;

const parser = new XMLParser({
  parseTagValue: false,
  isArray: (name) => name === 'item' || name === 'member',
  ignoreDeclaration: true,
});
const builder = new XMLBuilder({ suppressEmptyNode: true });

/** Edits the top-level element of a successful EC2 reply. */
export function editReply(reply: Reply | 'lost', edit: (body: Item) => void): Reply | 'lost' {
  if (reply === 'lost' || reply.status !== 200) return reply;
  const document = parser.parse(reply.body) as Record<string, Item>;
  Object.values(document).forEach(edit);
  return { ...reply, body: builder.build(document) };
}

export function itemsOf(parent: Item, list: string): Item[] {
  return (parent[list] as { item?: Item[] } | undefined)?.item ?? [];
}

/** The same for the other services, whose replies wrap their lists in a result. */
export function membersOf(body: Item, list: string): Item[] {
  return Object.values(body).flatMap(
    (result) => ((result as Item)[list] as { member?: Item[] } | undefined)?.member ?? [],
  );
}

export function withParams(call: Call, edit: (params: URLSearchParams) => void): Call {
  const params = new URLSearchParams(call.params);
  edit(params);
  return { ...call, params, body: params.toString() };
}

export function xmlReply(document: Item): Reply {
  return { status: 200, body: builder.build(document) };
}
