import type { Command } from 'commander';
import { stringify } from 'yaml';
import { crdOf } from '../domain/api/crds.js';
import { KINDS } from '../domain/api/kinds.js';
import { outputFlag } from './flags.js';

export function addCrdsCommand(program: Command): void {
  program
    .command('crds')
    .description('print the EC2NodeClass, NodeClaim and NodePool CRDs')
    .addOption(outputFlag('yaml'))
    .action(({ output }: { output: string }) => {
      const items = KINDS.map(crdOf);
      // kubectl reads YAML 1.1, where more words than in 1.2 need quotes.
      const asYaml = (item: object): string =>
        stringify(item, { version: '1.1', aliasDuplicateObjects: false, lineWidth: 0 });
      console.log(
        output === 'json'
          ? JSON.stringify({ apiVersion: 'v1', kind: 'List', items }, undefined, 2)
          : items.map(asYaml).join('---\n').trimEnd(),
      );
    });
}
