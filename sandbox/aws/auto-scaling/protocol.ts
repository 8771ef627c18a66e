// AWS's query protocol: nested fields as dotted names in a request, and lists as `member` elements in a reply.
import { type Call, type Item, type Reply, xmlReply } from '../shared/call.js';

const NUMBERS = /^(MinSize|MaxSize|DesiredCapacity|HeartbeatTimeout|MaxRecords)$/;
const BOOLEANS = /^(PropagateAtLaunch|ShouldDecrementDesiredCapacity|ProtectedFromScaleIn)$/;

export function inputOf({ params }: Call): unknown {
  const input: Item = {};
  for (const [name, text] of params) {
    if (name === 'Action' || name === 'Version') continue;
    const path = name
      .replace(/\.member\.(\d+)/g, (_whole, place: string) => `.${Number(place) - 1}`)
      .split('.');
    const field = path.at(-1) ?? '';
    const parent = path
      .slice(0, -1)
      .reduce(
        (outer, key, index) => (outer[key] ??= /^\d+$/.test(path[index + 1] ?? '') ? [] : {}) as Item,
        input,
      );
    // An empty list is sent as its name alone.
    if (text === '' && field !== 'Value') continue;
    parent[field] = NUMBERS.test(field) ? Number(text) : BOOLEANS.test(field) ? text === 'true' : text;
  }
  return input;
}

export function replyOf(operation: string, result: object = {}): Reply {
  return xmlReply({ [`${operation}Response`]: { [`${operation}Result`]: withMembers(result) } });
}

function withMembers(value: unknown): unknown {
  if (Array.isArray(value)) return { member: value.map(withMembers) };
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, withMembers(field)]));
}
