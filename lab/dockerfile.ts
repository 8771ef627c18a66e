// Follows the Dockerfile in scratch folders, for a machine that has no builder or cannot pull the base images.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

/** Resolves to the folder that has what the image's `/app` would. */
export async function followDockerfile(
  scratch: string,
  shell: (command: string, folder: string) => unknown,
): Promise<string> {
  const admitted: string[] = readFileSync('.dockerignore', 'utf8').match(/(?<=^!).*/gm) ?? [];
  let stage = '';
  for (const line of readFileSync('Dockerfile', 'utf8').split('\n')) {
    const [instruction, ...words] = line.split(' ');
    if (instruction === 'FROM') mkdirSync((stage = join(scratch, words[2] ?? 'image')), { recursive: true });
    // The later stages' commands change the system, and only the first one's stay in its folder.
    if (instruction === 'RUN' && stage === join(scratch, 'build')) await shell(words.join(' '), stage);
    const from = /^--from=(.+)/.exec(words[0] ?? '')?.[1];
    if (instruction !== 'COPY' || from?.includes('/')) continue;
    const sources = words.slice(from ? 1 : 0, -1).map((path) => {
      assert.ok(from ?? admitted.includes(path), `.dockerignore keeps ${path} out`);
      return from ? path.replace('/app', join(scratch, from)) : resolve(path);
    });
    await shell(`cp -a ${sources.join(' ')} ${words.at(-1) ?? ''}`, stage);
  }
  return join(scratch, 'base');
}
