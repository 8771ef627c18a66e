import { join } from 'node:path';
import { expectOk, Program } from '../../clients/programs/program.js';
import { LOOPBACK } from '../../workers/ports.js';
import { awsVariables } from '../environment.js';

/**
 * To read one resource's tags, moto scans those of every resource. A filter by tag then takes seconds once a
 * thousand instances have lived, and the calls behind it time out. This shows the scan only that resource.
 */
const SERVER = `
from types import SimpleNamespace
from moto.ec2.models.core import TaggedEC2Resource
from moto.ec2.models.tags import TagBackend
from moto.server import main

def own_tags(resource):
    tags = resource.ec2_backend.tags.get(resource.id, {})
    return TagBackend.describe_tags(SimpleNamespace(tags={resource.id: tags}))

TaggedEC2Resource.get_tags = own_tags
main()
`;

export function startMoto(bin: string, folder: string, url: string, signal?: AbortSignal): Promise<Program> {
  const moto = new Program({
    command: join(bin, 'python'),
    args: ['-I', '-c', SERVER, '--host', LOOPBACK, '--port', new URL(url).port],
    env: { HOME: folder, PATH: bin, ...awsVariables(folder, url), MOTO_EC2_LOAD_DEFAULT_AMIS: 'false' },
    logFile: join(folder, 'moto.log'),
  });
  return moto.ready(() => expectOk(`${url}/moto-api/`), signal);
}
