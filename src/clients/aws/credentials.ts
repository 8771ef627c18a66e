// Chooses credentials as the AWS CLI does, so that both look into the same account.
import type { EC2ClientConfig } from '@aws-sdk/client-ec2';
import { defaultProvider } from '@aws-sdk/credential-provider-node';

/** `clientConfig` is for the calls that fetch credentials, such as SSO's, which otherwise ignore a proxy. */
export function credentialsFrom(
  env: NodeJS.ProcessEnv,
  clientConfig: Pick<EC2ClientConfig, 'requestHandler'>,
): EC2ClientConfig['credentials'] {
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey, AWS_SESSION_TOKEN } = env;
  // The SDK would prefer AWS_PROFILE to these.
  // https://docs.aws.amazon.com/cli/latest/userguide/cli-chap-authentication.html#cli-chap-authentication-precedence
  return accessKeyId && secretAccessKey
    ? { accessKeyId, secretAccessKey, sessionToken: AWS_SESSION_TOKEN }
    : defaultProvider({ clientConfig });
}
