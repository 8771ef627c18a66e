// What people who use kubectl type without thinking.
import type { Command } from 'commander';
import type { KubeconfigChoice } from '../clients/kubernetes/config.js';
import { flag, textMatching } from './shared/flags.js';
import { suggestCommandsFor } from './shared/print.js';

const given = textMatching(/./, 'It cannot be empty, or the current cluster would be used in its place.');

/** As with kubectl, these may come before or after the command. */
export function addClusterFlags(program: Command): void {
  program
    .addOption(flag('--kubeconfig <file>', 'in place of KUBECONFIG', { parse: given }))
    .addOption(flag('--context <name>', "in place of the kubeconfig's current one", { parse: given }))
    .configureHelp({ showGlobalOptions: true })
    .hook('preAction', (_program, command) => {
      const choice = program.opts<KubeconfigChoice>();
      command.setOptionValue('kubeconfig', choice.kubeconfig).setOptionValue('context', choice.context);
      suggestCommandsFor(choice);
    });
}

/** Rewrites the spellings that kubectl's parser takes and ours does not. */
export function fromKubectlSpelling(args: readonly string[]): string[] {
  return args.flatMap((arg) => {
    const [, short, value = ''] = /^(-[olnf])=(.*)$/s.exec(arg) ?? [];
    if (short) return [short, value];
    if (/^--(wait=false|dry-run=none)$/.test(arg)) return [];
    return arg.replace(/^(--wait)=true$|^(--dry-run)=(?:client|server)$/, '$1$2');
  });
}
