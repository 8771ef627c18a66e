import { objectPath } from '../../sandbox/manifests.js';

/** A volume bound to the claim `claimName`. No volume controller runs, so its phase is set by hand. */
export async function boundVolume(
  scene,
  claimName,
  spec = { csi: { driver: 'ebs.csi.aws.com', volumeHandle: claimName } },
) {
  const { namespace } = scene;
  const accessModes = ['ReadWriteOnce'];
  const name = `${namespace}-${claimName}`;
  const volume = {
    apiVersion: 'v1',
    kind: 'PersistentVolume',
    metadata: { name },
    spec: { accessModes, capacity: { storage: '1Gi' }, claimRef: { namespace, name: claimName }, ...spec },
  };
  await scene.sandbox.create(volume, {
    apiVersion: 'v1',
    kind: 'PersistentVolumeClaim',
    metadata: { name: claimName, namespace },
    spec: { accessModes, resources: { requests: { storage: '1Gi' } }, volumeName: name },
  });
  await scene.api.patch(`${objectPath(volume)}/status`, 'merge', { status: { phase: 'Bound' } });
  return name;
}

/** Resolves to the VolumeAttachment's path. */
export async function attach(scene, node, volumeName, finalizers = []) {
  const attachment = {
    apiVersion: 'storage.k8s.io/v1',
    kind: 'VolumeAttachment',
    metadata: { name: `csi-${volumeName}`, finalizers },
    spec: { attacher: 'ebs.csi.aws.com', nodeName: node.name, source: { persistentVolumeName: volumeName } },
  };
  await scene.sandbox.create(attachment);
  return objectPath(attachment);
}

export function mounting(claimName) {
  return { volumes: [{ name: 'data', persistentVolumeClaim: { claimName } }] };
}
