// Splits YAML or JSON into objects as kubectl would, remembering the line of each field.
import {
  CST,
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  parseAllDocuments,
  type Tags,
  visit,
} from 'yaml';
import type { FieldPath } from '../api/rules.js';
import { messageOf } from '../primitives/errors.js';

const MAX_ALIASES = 1000;
const MAX_VALUES = 500_000;
const MAX_DEPTH = 200;

export interface Located {
  value: unknown;
  /** The line of the field, or of its nearest parent that is present. */
  lineOf: (path: FieldPath) => number;
}

interface SyntaxProblem {
  line: number;
  message: string;
}

export function readDocuments(text: string): (Located | SyntaxProblem)[] {
  // Parsing costs by the value, and 10 MB can hold millions.
  if ((text.match(/[,[{\n]/g)?.length ?? 0) > MAX_VALUES)
    return [{ line: 1, message: `has over ${MAX_VALUES} lines or values; split it` }];
  const pasted = pastingProblem(normalized(text));
  if (pasted) return [pasted];
  const tooDeepAt = lineOfExcessNesting(normalized(text));
  if (tooDeepAt)
    return [{ line: tooDeepAt, message: `has nesting over ${MAX_DEPTH} levels deep; write it out plainly` }];

  return splitJsonStream(normalized(text)).flatMap(({ source, firstLine }) => {
    const lineCounter = new LineCounter();
    const lineAt = (offset = 0): number => lineCounter.linePos(offset).line + firstLine - 1;
    // The library's own check for repeated keys is quadratic.
    const options = {
      version: '1.1',
      customTags: asKubectl,
      lineCounter,
      prettyErrors: false,
      uniqueKeys: false,
      logLevel: 'silent',
    } as const;
    return parseAllDocuments(source, options).flatMap((document) => readDocument(document, lineAt));
  });
}

/** A copy from a web page or a chat brings these, and the parser would complain of something else. kubectl refuses both. */
function pastingProblem(text: string): SyntaxProblem | undefined {
  let [line, isInBlock] = [1, false];
  for (const token of new Lexer().lex(text)) {
    // A quoted or block scalar, and a comment, may hold anything.
    const isText: boolean = isInBlock || /^["'#]/.test(token);
    const fence = isText ? null : /^```/m.exec(token);
    const space = isText ? null : /(^ *|:|^-)\u00A0/m.exec(token);
    const at = (index: number): number => line + token.slice(0, index).split('\n').length - 1;
    if (fence) return { line: at(fence.index), message: 'has a Markdown code fence; remove that line' };
    if (space)
      return { line: at(space.index), message: 'has a no-break space (U+00A0); type a plain space there' };
    if (/^[|>][-+\d]*$/.test(token)) isInBlock = true;
    else if (isInBlock && /\S/.test(token) && token !== CST.SCALAR && !token.startsWith('#'))
      isInBlock = false;
    line = at(token.length);
  }
  return undefined;
}

/** The parser needs a kilobyte for each open level, and the lexer nothing, so the lexer measures the depth first. */
function lineOfExcessNesting(text: string): number | undefined {
  let [line, brackets, indicatorsOnLine] = [1, 0, 0];
  for (const token of new Lexer().lex(text)) {
    if (token === '{' || token === '[') brackets++;
    else if (token === '}' || token === ']') brackets = Math.max(0, brackets - 1);
    // Each of these opens a level too, as in "- - - a".
    else if (brackets === 0 && (token === '-' || token === '?' || token === ':')) indicatorsOnLine++;
    else if (token.includes('\n')) [line, indicatorsOnLine] = [line + token.split('\n').length - 1, 0];
    if (brackets + indicatorsOnLine > MAX_DEPTH) return line;
  }
  return undefined;
}

/** `cat` leaves each file's byte order mark in the middle. */
function normalized(text: string): string {
  return text.replace(/\r\n?/g, '\n').replace(/^\uFEFF/gm, '');
}

/** kubectl reads YAML 1.1, where `yes` is true, but leaves dates and times as text. */
function asKubectl(tags: Tags): Tags {
  return tags.filter(
    (tag) =>
      typeof tag === 'string' ||
      (!tag.tag.endsWith(':timestamp') && !('format' in tag && tag.format === 'TIME')),
  );
}

/** kubectl takes JSON objects one after another, as `jq` prints them. YAML has no such form. */
function splitJsonStream(text: string): { source: string; firstLine: number }[] {
  if (!/^\s*\{/.test(text) || /^---/m.test(text)) return [{ source: text, firstLine: 1 }];
  const starts = [0];
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(/"[^"\\\n]*(?:\\.[^"\\\n]*)*"|[{}]/g)) {
    if (token === '{') depth++;
    if (token === '}' && --depth === 0 && /^\s*\{/.test(text.slice(index + 1, index + 1000)))
      starts.push(index + 1);
  }
  let nextLine = 1;
  return starts.map((start, index) => {
    const piece = { source: text.slice(start, starts[index + 1]), firstLine: nextLine };
    nextLine += piece.source.split('\n').length - 1;
    return piece;
  });
}

function readDocument(
  document: Document.Parsed,
  lineAt: (offset?: number) => number,
): (Located | SyntaxProblem)[] {
  // Later errors mostly follow from the first.
  const [error] = document.errors;
  if (error) return [{ line: lineAt(error.pos[0]), message: `not valid YAML or JSON: ${error.message}` }];
  try {
    const problem = structureProblem(document);
    if (problem) return [{ line: lineAt(problem.offset), message: problem.message }];
    const value = withoutNulls(document.toJS({ maxAliasCount: 10 * MAX_ALIASES }), { left: MAX_VALUES });
    return value === null ? [] : [{ value, lineOf: (path) => lineAt(offsetOf(document, path)) }];
  } catch (cause) {
    const isRunaway = cause instanceof RangeError || /excessive/i.test(messageOf(cause));
    return [
      {
        line: lineAt(document.contents?.range[0]),
        message: isRunaway ? 'its aliases or nesting run away; write it out plainly' : messageOf(cause),
      },
    ];
  }
}

function structureProblem(document: Document.Parsed): { offset?: number; message: string } | undefined {
  let problem: { offset?: number; message: string } | undefined;
  let aliases = 0;
  visit(document, {
    Alias(_key, { range }) {
      if (++aliases > MAX_ALIASES)
        problem ??= { offset: range?.[0], message: `has over ${MAX_ALIASES} aliases; write it out plainly` };
    },
    Map(_key, { items }) {
      const seen = new Set<unknown>();
      for (const { key } of items) {
        if (!isScalar(key)) continue;
        if (seen.has(key.value))
          problem ??= {
            offset: key.range?.[0],
            message: `${String(key.value)} is given twice; is a "---" missing?`,
          };
        seen.add(key.value);
      }
    },
  });
  return problem;
}

/** The API server drops null fields. `allowance` limits how far aliases can expand a small file. */
function withoutNulls(value: unknown, allowance: { left: number }): unknown {
  if (--allowance.left < 0) throw new RangeError('too many values');
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item, allowance));
  if (typeof value !== 'object' || value === null) return value;
  const fields = Object.entries(value).filter(([, field]) => field !== null);
  return Object.fromEntries(fields.map(([key, field]) => [key, withoutNulls(field, allowance)]));
}

function offsetOf(document: Document.Parsed, path: FieldPath): number | undefined {
  let node: unknown = document.contents;
  let offset = document.contents?.range[0];
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node)
      ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step)
      : undefined;
    const marker = pair ? pair.key : isSeq(node) && node.items[Number(step)];
    if (!isNode(marker)) break;
    offset = marker.range?.[0];
    node = pair ? pair.value : marker;
  }
  return offset;
}
