// A lab with no Mortise in it, and a shell from which to follow the manual.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { isolated, shortcutsIn } from '../sandbox/aws/shared/environment.js';
import { AWS_CLI, HELM } from '../sandbox/user-tools.js';
import { install } from '../src/clients/programs/conda.js';
import { Lab, MEMORY_FOR_MORTISE_MIB } from './lab.js';

// A terminal sends Ctrl-C to this process too, when it is meant for a command in the shell.
process.on('SIGINT', () => undefined);

const lab = await Lab.start(process.env.LAB_DISK ?? '', MEMORY_FOR_MORTISE_MIB);
try {
  const { sandbox } = lab;
  const group = await lab.addGroup('workers', 1);
  await lab.deploy(group, [{ name: 'web', replicas: 2, hasPreStop: true }]);
  const imageId = await sandbox.account.addImage('workers-patched');

  const shortcuts = shortcutsIn(sandbox.folder);
  for (const [name, toolset] of Object.entries({ aws: AWS_CLI, helm: HELM }))
    symlinkSync(join(await install(toolset, { report: console.error }), name), join(shortcuts, name));
  const LAB_VALUES = join(sandbox.folder, 'values.yaml');
  writeFileSync(LAB_VALUES, stringify(lab.chartValues));

  console.error(
    [
      `The cluster ${sandbox.variables.CLUSTER_NAME ?? ''} is ready. Its Auto Scaling group ${group.name} runs the Deployment web.`,
      `A newer image for that group is ${imageId}.`,
      'Give "helm install" the flag --values "$LAB_VALUES", which names the image of Mortise and the emulator of AWS.',
      'Leaving this shell discards the lab.',
    ].join('\n'),
  );
  const env = isolated({
    ...sandbox.variables,
    // The chart's pod has a Temporal of its own, so the sandbox's would show no history.
    TEMPORAL_ADDRESS: undefined,
    MORTISE_TEMPORAL_UI_URL: undefined,
    LAB_VALUES,
    HOME: sandbox.folder,
    PATH: `${shortcuts}:${process.env.PATH ?? ''}`,
    PS1: 'lab$ ',
    TERM: process.env.TERM,
  });
  await once(spawn('bash', ['--norc'], { env, stdio: 'inherit' }), 'exit');
} finally {
  await lab.stop();
}
process.exit();
