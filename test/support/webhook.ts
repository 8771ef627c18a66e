import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { objectPath } from '../../sandbox/manifests.js';
import { until } from '../../sandbox/until.js';

const NAME = 'test.example.com';
const RULE = {
  apiGroups: ['*'],
  apiVersions: ['*'],
  operations: ['CREATE', 'UPDATE', 'DELETE'],
  resources: [
    'nodes',
    'nodes/status',
    'pods',
    'pods/eviction',
    'configmaps',
    'nodeclaims',
    'nodeclaims/status',
  ],
};

const CONFIGURATION = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'ValidatingWebhookConfiguration',
  metadata: { name: 'test' },
};

export const isFromMortise = ({ userInfo }) => userInfo.username.startsWith('system:serviceaccount:');
export const isEviction = ({ subResource }) => subResource === 'eviction';
/** Whether a request to a Node sets or changes this annotation. */
export const setsAnnotation =
  (key) =>
  ({ object, oldObject }) =>
    object?.metadata.annotations?.[key] !== oldObject?.metadata.annotations?.[key];

/** A real validating admission webhook on loopback. It sees evictions and all that service accounts write. */
export class Webhook {
  /** Given an AdmissionRequest, it returns a status to deny with, `'hang'`, or nothing to allow it. */
  review: (request) => unknown = () => undefined;
  requests = [];
  private isProbed = false;

  static async install(sandbox, { failurePolicy = 'Fail', timeoutSeconds = 10 } = {}) {
    const webhook = new Webhook(sandbox);
    const [cert, key] = ['crt', 'key'].map((ending) =>
      readFileSync(join(sandbox.folder, `apiserver.${ending}`)),
    );
    // The API server may call for a moment after the configuration has gone, so the server is never closed.
    const server = createServer(
      { cert, key },
      (request, response) => void webhook.serve(request, response).catch(() => response.destroy()),
    ).unref();
    await once(server.listen(0, '127.0.0.1'), 'listening');

    const expression =
      "request.userInfo.username.startsWith('system:serviceaccount:') || request.resource.resource == 'configmaps' || (has(request.subResource) && request.subResource == 'eviction')";
    const clientConfig = {
      url: `https://127.0.0.1:${server.address().port}`,
      caBundle: cert.toString('base64'),
    };
    await sandbox.create({
      ...CONFIGURATION,
      webhooks: [
        {
          name: NAME,
          clientConfig,
          rules: [RULE],
          matchConditions: [{ name: 'ours', expression }],
          failurePolicy,
          timeoutSeconds,
          sideEffects: 'None',
          admissionReviewVersions: ['v1'],
        },
      ],
    });
    await until('the API server calls the webhook', async () => {
      await sandbox.api.create(
        '/api/v1/namespaces/default/configmaps',
        { metadata: { name: 'probe' } },
        { query: { dryRun: 'All' } },
      );
      return webhook.isProbed;
    });
    return webhook;
  }

  private constructor(private readonly sandbox) {}

  async remove() {
    this.review = () => undefined;
    await this.sandbox.api.delete(objectPath(CONFIGURATION));
  }

  private async serve(incoming, response) {
    const { request, ...envelope } = await json(incoming);
    const isProbe = request.name === 'probe';
    this.isProbed ||= isProbe;
    // A soak would fill the memory with them.
    if (!isProbe && this.requests.length < 10_000) this.requests.push(request);
    const status = isProbe ? undefined : await this.review(request);
    if (status === 'hang') return;
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify({ ...envelope, response: { uid: request.uid, allowed: !status, status } }));
  }
}
