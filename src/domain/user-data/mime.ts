// Just enough MIME to carry a user's parts over untouched. Mail libraries decode and re-encode them.
import { MalformedUserData } from './bootstrap.js';

export interface Part {
  headers: string;
  body: string;
}

export function partOf(contentType: string, body: string): Part {
  return { headers: `Content-Type: ${contentType}`, body };
}

/** cloud-init goes by the content type, not by the first line. */
export function cloudInitPart(body: string): Part {
  const type = body.startsWith('#cloud-config') ? 'text/cloud-config' : 'text/x-shellscript';
  return partOf(`${type}; charset="${/^\p{ASCII}*$/u.test(body) ? 'us-ascii' : 'utf-8'}"`, body);
}

export function headerOf({ headers }: Part, name: string): string {
  return (
    RegExp(`^${name}:(.*)`, 'im')
      .exec(headers.replace(/\n[ \t]+/g, ' '))?.[1]
      ?.trim() ?? ''
  );
}

/** The parts of MIME text, or whatever `wrap` makes of any other. */
export function partsOf(text: string, wrap: (body: string) => Part): Part[] {
  const trimmed = text.trimStart();
  if (trimmed === '') return [];
  if (!/^(MIME-Version|Content-Type):/i.test(trimmed)) return [wrap(trimmed)];

  const message = splitHeaders(trimmed);
  const [, quoted, boundary = quoted] =
    /^multipart\/.*?;\s*boundary=(?:"([^"]+)"|([^\s;"]+))/i.exec(headerOf(message, 'Content-Type')) ?? [];
  if (!boundary)
    throw new MalformedUserData('begins as MIME but has no multipart Content-Type with a boundary');

  const sections: string[][] = [];
  for (const line of message.body.split('\n')) {
    if (line.trimEnd() === `--${boundary}--`) break;
    if (line.trimEnd() === `--${boundary}`) sections.push([]);
    else sections.at(-1)?.push(line);
  }
  if (sections.length === 0 && !message.body.includes(`--${boundary}--`))
    throw new MalformedUserData('is MIME, but no line after its headers and a blank line is its boundary');
  return sections
    .map((lines) => lines.join('\n'))
    .filter((section) => section.trim() !== '')
    .map(splitHeaders);
}

function splitHeaders(text: string): Part {
  const lines = text.split('\n');
  const count = lines.findIndex((line) => line.trim() === '');
  const headers = count < 0 ? lines : lines.slice(0, count);
  if (!headers.every((line) => /^([\w-]+:|[ \t])/.test(line)))
    throw new MalformedUserData('is MIME, but lacks a blank line between some headers and what follows them');
  return { headers: headers.join('\n'), body: lines.slice(headers.length + 1).join('\n') };
}

export function multipart(parts: readonly Part[]): string {
  const texts = parts.map(({ headers, body }) => `${headers && `${headers}\n`}\n${body}`);
  let boundary = '//';
  while (texts.some((text) => text.includes(`--${boundary}`))) boundary += 'x';
  return [
    `MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="${boundary}"\n`,
    ...texts.map((text) => `--${boundary}\n${text}`),
    `--${boundary}--\n`,
  ].join('\n');
}
