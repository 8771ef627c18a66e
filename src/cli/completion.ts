// Shell completion. Each script only passes the words to `mortise __complete`, so none of them goes out of date.
import { Argument, type Command } from 'commander';
import type { KubeconfigChoice } from '../clients/kubernetes/config.js';
import { within } from '../clients/retry.js';
import { apiVersionOf, NODE_ROLLOUT } from '../domain/api/kinds.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { choicesOf } from './shared/flags.js';

export const COMPLETE = '__complete';
/** A cluster that does not answer must not freeze the prompt. */
const CLUSTER_TIMEOUT_MS = 2 * SECOND_MS;
const NODE_ARGUMENTS = ['node', 'name', 'name-or-instance'];

const SCRIPTS = {
  bash: `_mortise() {
  local IFS=$'\\n' word
  COMPREPLY=()
  # Each word is quoted, because a context's name can hold anything.
  while read -r word; do
    COMPREPLY+=("$(printf %q "$word")")
  done < <(mortise ${COMPLETE} "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _mortise mortise`,
  zsh: `#compdef mortise
_mortise() {
  local -a found
  found=(\${(f)"$(mortise ${COMPLETE} "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -- $found; else _files; fi
}
if [ "$funcstack[1]" = _mortise ]; then _mortise; else compdef _mortise mortise; fi`,
  fish: `function __mortise_complete
  set -l current (commandline -ct)
  set -l found (mortise ${COMPLETE} (commandline -opc)[2..-1] "$current" 2>/dev/null)
  if set -q found[1]
    printf '%s\\n' $found
  else
    __fish_complete_path "$current"
  end
end
complete -c mortise -f -a '(__mortise_complete)'`,
};

export function addCompletionCommand(program: Command): void {
  program
    .command('completion')
    .description("print a shell's completion script, as in: source <(mortise completion bash)")
    .addArgument(new Argument('<shell>').choices(Object.keys(SCRIPTS)))
    .action((shellName: keyof typeof SCRIPTS) => console.log(SCRIPTS[shellName]));
}

/** The last word is the one being typed, and may be empty. */
export async function printCompletions(program: Command, typed: readonly string[]): Promise<void> {
  // bash splits "--flag=value" into three words.
  const current = typed.at(-1) === '=' ? '' : (typed.at(-1) ?? '');
  const before = typed
    .slice(0, -1)
    .filter((word) => word !== '=')
    .flatMap((word) => (word.startsWith('--') ? word.split(/=(.*)/s, 2) : word));
  const candidates = await within(CLUSTER_TIMEOUT_MS, candidatesFor(program, before, current)).catch(
    () => [],
  );
  for (const candidate of candidates)
    if (candidate.startsWith(current) && !/\p{Cc}/u.test(candidate)) console.log(candidate);
}

async function candidatesFor(
  program: Command,
  before: readonly string[],
  current: string,
): Promise<readonly string[]> {
  const isValue = (index: number): boolean =>
    program.options.some(({ long, required }) => required && long === before[index - 1]);
  const named = (parent: Command | undefined): Command | undefined =>
    before.flatMap(
      (word, index) => parent?.commands.find((one) => word === one.name() && !isValue(index)) ?? [],
    )[0];
  const command = named(named(program)) ?? named(program);
  const options = [...(command?.options ?? []), ...program.options].filter(({ hidden }) => !hidden);
  const valueOf = (long: string): string | undefined =>
    before.includes(long) ? before[before.lastIndexOf(long) + 1] : undefined;
  const choice = { kubeconfig: valueOf('--kubeconfig'), context: valueOf('--context') };

  const awaiting = options.find(
    ({ long, short, required }) => required && [long, short].includes(before.at(-1) ?? ''),
  );
  if (awaiting?.long === '--context')
    return (await import('../clients/kubernetes/config.js')).contextNames(process.env, choice);
  if (awaiting?.long === '--namespace') return listNames('/api/v1/namespaces', choice);
  if (awaiting) return choicesOf.get(awaiting) ?? [];
  if (current.startsWith('-')) return [...options.flatMap(({ long }) => long ?? []), '--help'];
  if (!command || command.commands.length > 0) return (command ?? program).commands.map((one) => one.name());

  const [argument] = command.registeredArguments;
  if (argument?.name() === 'rollout')
    return listNames(`/apis/${apiVersionOf(NODE_ROLLOUT)}/${NODE_ROLLOUT.plural}`, choice);
  return argument && NODE_ARGUMENTS.includes(argument.name())
    ? listNames('/api/v1/nodes', choice)
    : (argument?.argChoices ?? []);
}

async function listNames(path: string, choice: KubeconfigChoice): Promise<string[]> {
  const { listObjectNames } = await import('../inspect/names.js');
  return listObjectNames(path, choice);
}
