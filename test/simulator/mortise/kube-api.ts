// The few requests of `KubeApi` that a rollout sends, answered from the world.
import { KubeError } from '../../../src/clients/kubernetes/errors.js';
import { evict } from '../world/evictions.js';
import { podManifest } from '../world/manifests.js';
import { parsed, parsedPod } from './watches.js';

const refusal = (code, name, message, causes = undefined) =>
  new KubeError(code, { code, message, details: { name, causes } });

/** The clients call `.then(parseSomething)` on an answer. Giving them the last result for that object halves a run's time. */
function answer(respond) {
  const promise = new Promise((resolve) => resolve(respond()));
  return {
    catch: (onError) => promise.catch(onError),
    then: (next, onError) =>
      promise.then(next.name.startsWith('parse') ? (raw) => parsed(raw, next) : next, onError),
  };
}

export function kubeApiOf(world, listRollouts) {
  const resources = {
    nodes: world.nodes,
    nodeclaims: world.claims,
    nodepools: world.pools,
    ec2nodeclasses: world.classes,
    configmaps: world.configMaps,
    noderolloutpolicies: world.policies,
  };
  const allPods = () => world.workloads.flatMap(({ pods }) => pods);
  world.configMaps.create({ metadata: { name: 'mortise' }, data: {} });
  world.configMaps.changed.clear();

  function locate(path) {
    const [, plural, name] =
      /^\/(?:api|apis\/[^/]+)\/[^/]+(?:\/namespaces\/[^/]+)?\/([^/]+)(?:\/([^/]+))?/.exec(path);
    return { plural, name, objects: resources[plural] };
  }

  function existing(path, { uid, resourceVersion } = {}) {
    const { plural, name, objects } = locate(path);
    const pod = plural === 'pods' ? allPods().find((one) => one.name === name) : undefined;
    if (!objects && plural !== 'pods') throw new Error(`The simulator does not serve ${path}.`);
    const object = pod ? podManifest(pod) : objects?.get(name);
    if (!object) throw refusal(404, name, `${name} not found`);
    const { metadata } = object;
    if (
      (uid ?? metadata.uid) !== metadata.uid ||
      (resourceVersion ?? metadata.resourceVersion) !== metadata.resourceVersion
    )
      throw refusal(409, name, `${name} has been modified`);
    return { name, objects, object, pod };
  }

  function itemsOf(path, parse, { fieldSelector, labelSelector } = {}) {
    const { plural, objects } = locate(path);
    if (plural === 'noderollouts') return listRollouts();
    if (plural === 'pods')
      return allPods()
        .filter(({ machine }) => !fieldSelector || fieldSelector === `spec.nodeName=${machine?.name}`)
        .map(parsedPod);
    if (plural === 'csinodes')
      return world.registered.map(({ name }) => ({
        metadata: { name },
        spec: { drivers: [{ name: 'ebs.csi.aws.com' }] },
      }));
    const [key, value] = labelSelector?.split('=') ?? [];
    return (objects?.all() ?? [])
      .filter(({ metadata }) => !key || metadata.labels[key] === value)
      .map((raw) => parsed(raw, parse));
  }

  return {
    isNotServed: async () => false,
    get: (path) => answer(() => (path === '/version' ? { minor: '34' } : existing(path).object)),
    list: async (path, parse, { query } = {}) => ({ items: itemsOf(path, parse, query) }),
    patch: (path, type, patch) =>
      answer(() => {
        const { name, objects, object } = existing(path, patch.metadata);
        return type === 'apply' ? object : objects.patch(name, patch);
      }),
    async delete(path, { preconditions } = {}) {
      const { name, objects, pod } = existing(path, preconditions);
      return pod ? evict(world, pod, { isForced: true }) : objects.delete(name);
    },
    async create(path, body) {
      if (!path.endsWith('/eviction')) {
        const { objects } = locate(path);
        if (objects.get(body.metadata.name)) throw refusal(409, body.metadata.name, 'already exists');
        return objects.create(body);
      }
      const { name, pod } = existing(path, body.deleteOptions.preconditions);
      if (evict(world, pod)) return {};
      const message = "Cannot evict pod as it would violate the pod's disruption budget.";
      throw refusal(429, name, message, [{ reason: 'DisruptionBudget' }]);
    },
  };
}
