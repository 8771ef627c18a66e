import { createReadStream } from 'node:fs';
import { messageOf, UserError } from '../domain/primitives/errors.js';

const MAX_BYTES = 10_000_000;

/** A file's text, or standard input's for `-`, in UTF-8 or in the UTF-16 that PowerShell's `>` writes. */
export async function readManifestText(file: string): Promise<string> {
  const bytes = await readBounded(file);
  const [first, second] = bytes;
  // Without a byte order mark, UTF-16 shows by the zero half of its first character.
  let encoding = 'utf-8';
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) encoding = 'utf-16le';
  if ((first === 0xfe && second === 0xff) || first === 0) encoding = 'utf-16be';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    const line = new TextDecoder(encoding).decode(bytes).split('\uFFFD')[0]?.split('\n').length ?? 1;
    throw new UserError(
      `line ${line} is not UTF-8 text, which kubectl would refuse too; save the file as UTF-8`,
    );
  }
}

async function readBounded(file: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of (file === '-'
      ? process.stdin
      : createReadStream(file)) as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_BYTES) break;
    }
  } catch (error) {
    throw new UserError(`cannot be read (${messageOf(error)})`);
  }
  if (size > MAX_BYTES) throw new UserError('is over 10 MB, which no manifest is; split it');
  return Buffer.concat(chunks);
}
