import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createSecureServer } from 'node:http2';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';

/** A gRPC frame that holds a GetSystemInfoResponse, whose first field is the server's version. */
function systemInfoFrame(version) {
  const message = Buffer.from([0x0a, version.length, ...Buffer.from(version)]);
  return Buffer.from([0, 0, 0, 0, message.length, ...message]);
}

/**
 * Makes the sandbox's Temporal look like a hosted one: TLS, an API key, and no operator service. The methods that are
 * `failing` are unavailable. With a `version`, it reports that in place of its own. With `lateMs`, it is that slow
 * to describe a namespace.
 */
export async function hostedTemporal(
  sandbox,
  apiKey,
  { failing = /^$/, version = undefined, lateMs = 0 } = {},
) {
  const [certFile, keyFile] = ['crt', 'key'].map((ending) => join(sandbox.folder, `apiserver.${ending}`));
  const upstream = connect(`http://${sandbox.temporalAddress}`);
  const server = createSecureServer({ cert: readFileSync(certFile), key: readFileSync(keyFile) });

  server.on('stream', async (stream, headers) => {
    stream.on('error', () => {});
    const refuse = (code) =>
      stream.respond(
        { 'content-type': 'application/grpc', 'grpc-status': code, 'grpc-message': 'refused' },
        { endStream: true },
      );
    if (headers.authorization !== `Bearer ${apiKey}`) return refuse(16);
    if (headers[':path'].includes('OperatorService')) return refuse(7);
    if (failing.test(headers[':path'])) return refuse(14);
    if (version !== undefined && headers[':path'].endsWith('/GetSystemInfo')) {
      stream.respond({ 'content-type': 'application/grpc' }, { waitForTrailers: true });
      stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0 }));
      return stream.resume().end(systemInfoFrame(version));
    }

    if (lateMs > 0 && headers[':path'].endsWith('/DescribeNamespace')) await setTimeout(lateMs);
    const call = upstream.request({ ...headers, ':scheme': 'http' });
    let trailers = {};
    call.on('error', () => stream.close());
    call.on('trailers', (received) => (trailers = received));
    call.on('response', (reply) => {
      if (stream.closed) return;
      const isWhole = 'grpc-status' in reply;
      stream.respond(reply, { endStream: isWhole, waitForTrailers: !isWhole });
      if (!isWhole) call.pipe(stream);
    });
    stream.on('wantTrailers', () => stream.sendTrailers(trailers));
    stream.on('close', () => call.close());
    stream.pipe(call);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  return {
    variables: {
      TEMPORAL_ADDRESS: `127.0.0.1:${server.address().port}`,
      TEMPORAL_API_KEY: apiKey,
      TEMPORAL_TLS_SERVER_CA_CERT_PATH: certFile,
      TEMPORAL_TLS_SERVER_NAME: 'kubernetes',
    },
    async stop() {
      await sandbox.killMortises(); // They would go on calling through a closed session.
      server.close();
      upstream.destroy();
    },
  };
}
