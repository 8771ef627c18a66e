// What a probe pod runs. It is given to `node -e`, so that any image with Node will do, such as Mortise's own.

export const PROBE_PORT = 8080;

/**
 * The pod is Ready while its last round has passed. After `FAIL_AFTER_MS` of failures it exits, because a termination
 * message is the only text that the kubelet copies into a pod's status.
 */
export const PROBE_SCRIPT = `
const { KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT, PEERS, FAIL_AFTER_MS } = process.env;
const connect = (host, port) => new Promise((resolve, reject) => {
  const socket = require('node:net').connect({ host, port, timeout: 3000 }, () => resolve(socket.destroy()));
  socket.on('error', reject).on('timeout', () => socket.destroy(new Error('timed out')));
});
const peers = PEERS.split(',').filter(Boolean);
const checks = {
  'resolve kubernetes.default.svc': () => require('node:dns/promises').lookup('kubernetes.default.svc'),
  ['reach the Service at ' + KUBERNETES_SERVICE_HOST]: () => connect(KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT),
  ['reach a DNS pod at ' + peers.join(' or ')]: () => peers.length > 0 && Promise.any(peers.map((ip) => connect(ip, 53))),
};
let [isPassing, passedAtMs] = [false, Date.now()];
async function round() {
  const results = await Promise.all(Object.entries(checks).map(([what, check]) => Promise.resolve(check()).then(
    () => [],
    ({ errors: [first] = [], code = first?.code, message }) => 'cannot ' + what + ' (' + (code ?? first?.message ?? message) + ')',
  )));
  const failures = results.flat();
  isPassing = failures.length === 0;
  if (isPassing) passedAtMs = Date.now();
  if (Date.now() < passedAtMs + Number(FAIL_AFTER_MS)) return setTimeout(round, 1000);
  console.error(failures.join('; '));
  process.exit(1);
}
require('node:http').createServer((_, response) => response.writeHead(isPassing ? 200 : 503).end()).listen(${PROBE_PORT});
round();
`;
