import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { shellWord } from '../src/domain/primitives/text.js';
import { shortcutsIn } from './aws/shared/environment.js';
import type { Sandbox } from './sandbox.js';

/** Shell lines that point another terminal at the sandbox, and the file that they are saved in. */
export function saveExports(sandbox: Sandbox): { script: string; file: string } {
  const script = [
    // AWS_PROFILE, or an endpoint for one service, would outrank ours.
    `unset $(env | grep -oE '^(AWS|TEMPORAL|MORTISE)_[A-Z0-9_]+')`,
    ...Object.entries(sandbox.variables).map(([name, value]) => `export ${name}=${shellWord(value)}`),
    `export PATH=${shellWord(shortcutsIn(sandbox.folder))}:"$PATH"`,
  ].join('\n');
  const file = join(sandbox.folder, 'env.sh');
  writeFileSync(file, `${script}\n`);
  return { script, file };
}
