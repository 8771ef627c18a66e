import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { shellWord } from '../domain/primitives/text.js';
import { MORTISE_BIN } from './mortise-process.js';
import type { Sandbox } from './sandbox.js';

/** Shell lines that point another terminal at the sandbox, and the file that they are saved in. */
export function saveExports(sandbox: Sandbox): { script: string; file: string } {
  // Not the programs' own folder, which would shadow the user's Python.
  const shortcuts = join(sandbox.folder, 'bin');
  mkdirSync(shortcuts);
  symlinkSync(MORTISE_BIN, join(shortcuts, 'mortise'));
  symlinkSync(sandbox.kubectl, join(shortcuts, 'kubectl'));

  const script = [
    // AWS_PROFILE, or an endpoint for one service, would outrank ours.
    `unset $(env | grep -oE '^(AWS|TEMPORAL|MORTISE)_[A-Z0-9_]+')`,
    ...Object.entries(sandbox.variables).map(([name, value]) => `export ${name}=${shellWord(value)}`),
    `export PATH=${shellWord(shortcuts)}:"$PATH"`,
  ].join('\n');
  const file = join(sandbox.folder, 'env.sh');
  writeFileSync(file, `${script}\n`);
  return { script, file };
}
