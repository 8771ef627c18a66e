import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Command } from 'commander';
import { addCommands } from '../../src/cli/commands.js';
import { registry } from '../../src/clients/metrics.js';
import { BLOCKER_TRAITS } from '../../src/domain/blockers/blocker.js';

const read = (path) => readFileSync(path, 'utf8');
const reference = (name) => read(`docs/reference/${name}.md`);
const filesIn = (folder, ending) =>
  readdirSync(folder, { recursive: true })
    .filter((file) => file.endsWith(ending))
    .map((file) => join(folder, file));
const PAGES = ['README.md', ...filesIn('docs', '.md')];

/** Gives the first group of each match, or the whole match if the pattern has no group. */
const matches = (text, pattern) => [...text.matchAll(pattern)].map(([whole, group = whole]) => group);
const codeIn = (text) => matches(text, /`([^`]+)`/g);
const withoutCodeBlocks = (text) => text.replace(/```[^]*?```/g, '');
const tableRows = (text) => matches(text, /^\|(.*)\|$/gm).map((row) => row.split('|'));
const except = (names, others) => [...new Set(names)].filter((name) => !others.includes(name));

function assertSame(documented, real) {
  assert.deepEqual(
    { notInTheManual: except(real, documented), notInTheCode: except(documented, real) },
    { notInTheManual: [], notInTheCode: [] },
  );
}

describe('the reference', () => {
  const program = new Command('mortise').version('0');
  addCommands(program);
  const commands = new Map([
    ['mortise', program],
    ...program.commands.flatMap((command) =>
      command.commands.length === 0
        ? [[command.name(), command]]
        : command.commands.map((inner) => [`${command.name()} ${inner.name()}`, inner]),
    ),
  ]);

  /**
   * A section's flags are those in its heading and in the first column of its tables. They belong to the commands
   * in its "Commands:" paragraph, or else in the second column. `rollout` stands for all of its subcommands.
   */
  function documentedFlags(section) {
    const [, paragraph] = /^Commands: ([^.]*)\./m.exec(section) ?? [];
    const [heading] = section.split('\n');
    return [[heading], ...tableRows(section)].flatMap(([flags, column = '']) =>
      codeIn((paragraph ?? column).replaceAll('\n', ' '))
        .flatMap((name) => {
          const inner = [...commands.keys()].filter((command) => command.startsWith(`${name} `));
          return inner.length > 0 ? inner : name;
        })
        .flatMap((command) => codeIn(flags).map((flag) => `${command} ${flag}`)),
    );
  }

  it('lists every command, and no other', () => {
    assertSame(
      tableRows(reference('commands')).flatMap(([names]) => codeIn(names)),
      program.commands.map((command) => command.name()),
    );
  });

  it("lists every command's flags, and no other", () => {
    assertSame(
      reference('flags').split(/^#+ /m).flatMap(documentedFlags),
      [...commands].flatMap(([name, { options }]) =>
        options.filter(({ hidden }) => !hidden).map(({ long }) => `${name} ${long}`),
      ),
    );
  });

  it("gives each flag's default as the code has it", () => {
    const sections = reference('flags')
      .split(/^## /m)
      .map((section) => section.split(/^### /m)[0])
      .filter((section) => /^\| Flag +\| Default/m.test(section));
    const defaults = sections.flatMap((section) => {
      const { options } = commands.get(/^Commands: `([^`]+)`/m.exec(section)[1]);
      return tableRows(section).flatMap(([flags, cell]) =>
        codeIn(flags).map((flag) => ({
          flag,
          documented: cell.trim() === 'Off' ? undefined : codeIn(cell)[0],
          real:
            options.find(({ long }) => long === flag).defaultValueDescription?.replace(/^false$/, '') ||
            undefined,
        })),
      );
    });
    assert.ok(defaults.length > 0);
    assert.deepEqual(
      defaults.filter(({ documented, real }) => documented !== real),
      [],
    );
  });

  it('lists every kind of blocker, and no other', () => {
    assertSame(
      matches(reference('blockers'), /^- ([`\w, ]+):/gm).flatMap(codeIn),
      Object.keys(BLOCKER_TRAITS),
    );
  });

  it('lists every name under mortise.sh/, and no page has another', () => {
    // The sandbox's labels and the API version are not names that Mortise reads or writes on a user's objects.
    const namesIn = (text) =>
      matches(text, /[a-z.-]*mortise\.sh\/(?:[a-z\d-]*[a-z\d])?/g).filter(
        (name) => !/^sandbox\.|^mortise\.sh\/(v\d\w*)?$/.test(name),
      );
    const real = filesIn('src', '.ts').map(read).flatMap(namesIn);
    assertSame(namesIn(reference('annotations')), real);
    assertSame(PAGES.map(read).flatMap(namesIn), real);
  });

  it('lists each of our metrics with its labels, and no other', () => {
    const described = (name, labels) => `${name}{${[...labels].sort().join()}}`;
    assertSame(
      tableRows(reference('metrics')).flatMap(([names, labels]) =>
        codeIn(names).map((name) => described(name, codeIn(labels))),
      ),
      registry
        .getMetricsAsArray()
        .filter(({ name }) => /^(mortise|karpenter)_/.test(name))
        .map(({ name, labelNames }) => described(name, labelNames)),
    );
  });
});

describe('the links of the manual', () => {
  /** GitHub makes an anchor from a heading by dropping its punctuation and putting hyphens for its spaces. */
  const anchorsOf = (page) =>
    matches(withoutCodeBlocks(read(page)), /^#+ (.*)/gm).map((heading) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const linksOf = (page) =>
    matches(withoutCodeBlocks(read(page)), /\]\((?!\w+:)([^)]+)\)/g).map((link) => {
      const [path, anchor] = link.split('#');
      return { page, link, anchor, target: path ? join(dirname(page), path) : page };
    });

  it('all lead to a file and a heading that exist', () => {
    const broken = PAGES.flatMap(linksOf).filter(
      ({ target, anchor }) => !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)),
    );
    assert.deepEqual(
      broken.map(({ page, link }) => `${page}: ${link}`),
      [],
    );
  });

  it('lead from the README to every page', () => {
    const linked = linksOf('README.md').map(({ target }) => target);
    assert.deepEqual(except(PAGES, ['README.md', ...linked]), []);
  });
});
