// Files of the built package. This module is as deep in `src` as the bundle is in `dist`, so the paths hold in both.
import { fileURLToPath } from 'node:url';

export const MORTISE_BIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
export const WORKFLOW_BUNDLE = fileURLToPath(new URL('../../dist/workflow-bundle.js', import.meta.url));
