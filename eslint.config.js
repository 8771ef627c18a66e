import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import importSort from 'eslint-plugin-simple-import-sort';
import globals from 'globals';
import tseslint from 'typescript-eslint';

// A layer may import only those after it.
const LAYERS = [
  'cli',
  'starters',
  'controllers',
  'workers',
  'workflows',
  'activities',
  'inspect',
  'clients',
  'domain',
];

const ALSO_BANNED = {
  workflows: [
    {
      regex: '^(\\.\\./)+(activities|inspect|clients)/',
      allowTypeImports: true,
      message: 'Workflows do no I/O: import activities as types.',
    },
  ],
  domain: [
    {
      regex: '^(node:(fs|net|http|child_process)|@aws-sdk/|@kubernetes/|@temporalio/)',
      allowTypeImports: true,
      message: 'The domain is pure.',
    },
  ],
};

const layerRules = LAYERS.slice(1).map((layer, index) => {
  const upwards = {
    regex: `^(\\.\\./)+(${LAYERS.slice(0, index + 1).join('|')})/`,
    message: `Imports point down: ${LAYERS.join(' > ')}.`,
  };
  return {
    files: [`src/${layer}/**`],
    rules: {
      '@typescript-eslint/no-restricted-imports': [
        'error',
        { patterns: [upwards, ...(ALSO_BANNED[layer] ?? [])] },
      ],
    },
  };
});

export default defineConfig(
  { ignores: ['dist'] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.node, ...globals.mocha } } },
  {
    plugins: { 'import-sort': importSort },
    rules: { 'import-sort/imports': ['error', { groups: [['^node:', '^@?\\w', '^\\.']] }] },
  },
  { files: ['test/**/*.ts', 'bench/**/*.ts'], extends: [tseslint.configs.recommended] },
  {
    files: ['src/**/*.ts', 'sandbox/**/*.ts', 'lab/**/*.ts'],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-confusing-void-expression': [
        'error',
        { ignoreArrowShorthand: true, ignoreVoidReturningFunctions: true },
      ],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/switch-exhaustiveness-check': [
        'error',
        { considerDefaultExhaustiveForUnions: true },
      ],
    },
  },
  layerRules,
);
