import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { connectEc2 } from '../../src/clients/aws/call.js';
import { credentialsFrom } from '../../src/clients/aws/credentials.js';

const START_URL = 'http://127.0.0.1/start';
const CONFIG = `[profile other]
aws_access_key_id = of-the-profile
aws_secret_access_key = dummy
[profile sso]
sso_start_url = ${START_URL}
sso_region = us-west-2
sso_account_id = 123456789012
sso_role_name = admin
`;

describe('the AWS credentials', () => {
  let home, before;
  beforeEach(() => {
    home = mkdtempSync(join(tmpdir(), 'mortise-home-'));
    mkdirSync(join(home, '.aws/sso/cache'), { recursive: true });
    writeFileSync(join(home, '.aws/config'), CONFIG);
    before = { ...process.env };
    Object.assign(process.env, {
      HOME: home,
      AWS_CONFIG_FILE: join(home, '.aws/config'),
      AWS_REGION: 'us-west-2',
      AWS_ENDPOINT_URL: 'http://127.0.0.1:1',
      AWS_ACCESS_KEY_ID: 'of-the-variables',
      AWS_SECRET_ACCESS_KEY: 'dummy',
      AWS_EC2_METADATA_DISABLED: 'true',
    });
  });
  afterEach(() => {
    for (const name of Object.keys(process.env))
      if (!(name in before)) Reflect.deleteProperty(process.env, name);
    Object.assign(process.env, before);
    rmSync(home, { recursive: true });
  });

  it("are the variables' keys even if AWS_PROFILE is set, as in the AWS CLI", async () => {
    process.env.AWS_PROFILE = 'other';
    const { client } = await connectEc2();
    assert.equal((await client.config.credentials()).accessKeyId, 'of-the-variables');
  });

  it('are fetched from SSO through the handler that knows the proxy', async () => {
    const token = { accessToken: 'dummy', expiresAt: '2100-01-01T00:00:00Z' };
    const name = createHash('sha1').update(START_URL).digest('hex');
    writeFileSync(join(home, `.aws/sso/cache/${name}.json`), JSON.stringify(token));
    const requestHandler = { handle: ({ path }) => Promise.reject(new Error(`handled ${path}`)) };
    process.env.AWS_PROFILE = 'sso';
    const provider = credentialsFrom({}, { requestHandler });
    await assert.rejects(provider(), /handled \/federation\/credentials/);
  });
});
