import { UserError } from '../domain/primitives/errors.js';

const BY_BYTE_ORDER_MARK: Partial<Record<string, string>> = { fffe: 'utf-16le', feff: 'utf-16be' };

/** Decodes UTF-8, or the UTF-16 that PowerShell's `>` writes. kubectl takes both. */
export function decodeText(bytes: Buffer): string {
  const encoding = BY_BYTE_ORDER_MARK[bytes.toString('hex', 0, 2)] ?? 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    const line = new TextDecoder(encoding).decode(bytes).split('\uFFFD')[0]?.split('\n').length ?? 1;
    throw new UserError(
      `line ${line} is not UTF-8 text, which kubectl would refuse too; save the file as UTF-8`,
    );
  }
}
