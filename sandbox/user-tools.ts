// Programs that a user is expected to have, and that the tests and the lab therefore install.
import type { Toolset } from '../src/clients/programs/conda.js';

export const AWS_CLI: Toolset = { name: 'aws-cli', packages: ['awscli=2'] };
export const HELM: Toolset = { name: 'kubernetes-helm', packages: ['kubernetes-helm=4.2.0'] };
