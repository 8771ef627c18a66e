import type { Command } from 'commander';
import type { Given } from '../inspect/snapshot.js';
import { clusterName, flag, oneOf, outputFlag, uiUrlFlag } from './flags.js';

export interface ReadingFlags extends Given {
  output: string;
}

/** For what a running worker has not published. */
export function withGivenFlags(command: Command): Command {
  return command
    .addOption(
      flag('--cluster-name <name>', 'default: what the worker runs with', {
        parse: clusterName,
        alias: 'CLUSTER_NAME',
      }),
    )
    .addOption(
      flag('--karpenter-api <mode>', 'observe or own (default: what the worker runs with)', {
        parse: oneOf(['observe', 'own']),
      }),
    );
}

export function readingCommand(program: Command, syntax: string, description: string): Command {
  return withGivenFlags(
    program.command(syntax).description(description).helpGroup('Explain:').addOption(outputFlag('text')),
  ).addOption(uiUrlFlag());
}
