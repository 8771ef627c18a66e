import assert from 'node:assert/strict';
import {
  CreateLaunchTemplateCommand,
  DescribeLaunchTemplatesCommand,
  RunInstancesCommand,
} from '@aws-sdk/client-ec2';
import {
  AddRoleToInstanceProfileCommand,
  CreateInstanceProfileCommand,
  GetInstanceProfileCommand,
  ListInstanceProfilesCommand,
} from '@aws-sdk/client-iam';
import { NODE_ROLE } from '../../sandbox/aws/shared/account.js';
import { classManifest } from '../../sandbox/manifests.js';
import { tagList } from '../../src/clients/aws/call.js';
import { listCustom, NODE_CLAIMS, NODE_CLASSES, NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { workflowIdOf } from '../../src/domain/temporal/names.js';
import { MORTISE_BIN } from '../../src/workers/paths.js';
import { orGone, Scene, until, useScene } from './scene.js';

export const OWN = '--karpenter-api=own';
/** With these, only the operator's signals and the workflow's own backoff cause a look. */
export const NO_TIMERS = [
  '--refresh-interval=1h',
  '--resync-interval=1h',
  '--sweep-interval=24h',
  '--status-check-interval=1h',
];
export const OUR_CRDS = `${process.execPath} ${MORTISE_BIN} crds`;

export { classManifest };

/** A scene with CRDs and a furnished account. A class is passed around as its name and UID. */
export class ClassScene extends Scene {
  protected readonly crds: string = OUR_CRDS;
  private classCount = 0;

  get account() {
    return this.sandbox.account;
  }

  async prepare(sandbox) {
    await Promise.all([super.prepare(sandbox), sandbox.account.furnish()]);
  }

  async end() {
    this.aws.faults.clear();
    for (const resource of [NODE_POOLS, NODE_CLAIMS, NODE_CLASSES]) {
      for (const { name } of await listCustom(this.api, resource)) {
        await this.api.delete(`${resource.path}/${name}`).catch(orGone);
        await this.api
          .patch(`${resource.path}/${name}`, 'merge', { metadata: { finalizers: null } })
          .catch(orGone);
      }
    }
    await super.end();
  }

  async addClass(spec = {}, metadata = {}) {
    const manifest = classManifest(`${this.namespace}-class-${++this.classCount}`, spec);
    const created = await this.api.create(NODE_CLASSES.path, {
      ...manifest,
      metadata: { ...manifest.metadata, ...metadata },
    });
    return { name: created.metadata.name, uid: created.metadata.uid };
  }

  async readyClass(spec = {}) {
    const nodeClass = await this.addClass(spec);
    return { ...nodeClass, status: await this.ready(nodeClass) };
  }

  readClass({ name }) {
    return this.api.get(`${NODE_CLASSES.path}/${name}`).catch(orGone);
  }

  patchClass({ name }, patch) {
    return this.api.patch(`${NODE_CLASSES.path}/${name}`, 'merge', patch);
  }

  editClass(nodeClass, spec) {
    return this.patchClass(nodeClass, { spec });
  }

  setClassStatus({ name }, status) {
    return this.api.patch(`${NODE_CLASSES.path}/${name}/status`, 'merge', { status });
  }

  deleteClass({ name }) {
    return this.api.delete(`${NODE_CLASSES.path}/${name}`);
  }

  /** Resolves to the status once `predicate` holds of it and of its conditions by type, for the latest spec. */
  statusWhere(nodeClass, predicate) {
    return until(`${nodeClass.name} has the status ${predicate}`, async () => {
      const { metadata, status } = await this.readClass(nodeClass);
      const current = status.conditions.filter(
        ({ observedGeneration }) => observedGeneration === metadata.generation,
      );
      const found = {
        ...status,
        ...Object.fromEntries(current.map((condition) => [condition.type, condition])),
      };
      assert.ok(predicate(found), JSON.stringify(status.conditions.filter(({ message }) => message)));
      return found;
    });
  }

  ready(nodeClass) {
    return this.statusWhere(nodeClass, ({ Ready }) => Ready.status === 'True');
  }

  async condition(nodeClass, type, reason) {
    return (await this.statusWhere(nodeClass, (status) => status[type]?.reason === reason))[type];
  }

  classWorkflow(nodeClass) {
    return this.handle(workflowIdOf('sandbox', 'ec2nodeclass', nodeClass));
  }

  classGone(nodeClass, patience = {}) {
    return until(`${nodeClass.name} is gone`, async () => !(await this.readClass(nodeClass)), patience);
  }

  /** Waits for the class to go, and checks that no profile of its own outlived it. */
  async tornDown(nodeClass) {
    await this.classGone(nodeClass);
    assert.deepEqual(await this.profilesOf(nodeClass), []);
  }

  /** A claim that never launches and lingers behind another's finalizer. Resolves to the function that lets it go. */
  async addClaim({ name: className }, name) {
    const path = `${NODE_CLAIMS.path}/${name}`;
    const spec = {
      nodeClassRef: { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name: className },
      requirements: [],
    };
    const metadata = { name, finalizers: ['example.com/test'] };
    await this.api.create(NODE_CLAIMS.path, {
      apiVersion: 'karpenter.sh/v1',
      kind: 'NodeClaim',
      metadata,
      spec: { ...spec, resources: { requests: { cpu: 1e6 } } },
    });
    await this.api.delete(path);
    return () => this.api.patch(path, 'merge', { metadata: { finalizers: null } });
  }

  pathOf({ uid }) {
    return `/karpenter/us-west-2/sandbox/${uid}/`;
  }

  tagsOf({ name }) {
    return {
      'kubernetes.io/cluster/sandbox': 'owned',
      'eks:eks-cluster-name': 'sandbox',
      'karpenter.k8s.aws/ec2nodeclass': name,
      'topology.kubernetes.io/region': 'us-west-2',
    };
  }

  async addProfile(InstanceProfileName, { Path = '/', tags = {}, RoleName = NODE_ROLE } = {}) {
    await this.account.iam.send(
      new CreateInstanceProfileCommand({ InstanceProfileName, Path, Tags: tagList(tags) }),
    );
    if (RoleName)
      await this.account.iam.send(new AddRoleToInstanceProfileCommand({ InstanceProfileName, RoleName }));
    return InstanceProfileName;
  }

  async profile(InstanceProfileName) {
    const missing = (error) => (error.name === 'NoSuchEntityException' ? {} : Promise.reject(error));
    return (
      await this.account.iam.send(new GetInstanceProfileCommand({ InstanceProfileName })).catch(missing)
    ).InstanceProfile;
  }

  async rolesOf(profileName) {
    return (await this.profile(profileName))?.Roles.map(({ RoleName }) => RoleName);
  }

  async allProfiles() {
    return (await this.account.iam.send(new ListInstanceProfilesCommand())).InstanceProfiles;
  }

  async profilesOf(nodeClass) {
    return (await this.allProfiles())
      .filter(({ Path }) => Path === this.pathOf(nodeClass))
      .map(({ InstanceProfileName }) => InstanceProfileName);
  }

  async launchWith(Name) {
    const command = new RunInstancesCommand({
      ImageId: 'ami-12345678',
      MinCount: 1,
      MaxCount: 1,
      IamInstanceProfile: { Name },
    });
    return (await this.account.ec2.send(command)).Instances[0].InstanceId;
  }

  async addTemplate(LaunchTemplateName, tags, data = {}) {
    const TagSpecifications = [{ ResourceType: 'launch-template', Tags: tagList(tags) }];
    await this.account.ec2.send(
      new CreateLaunchTemplateCommand({
        LaunchTemplateName,
        LaunchTemplateData: { ImageId: 'ami-12345678', ...data },
        TagSpecifications,
      }),
    );
  }

  async templateNames() {
    const { LaunchTemplates = [] } = await this.account.ec2.send(new DescribeLaunchTemplatesCommand());
    return LaunchTemplates.map(({ LaunchTemplateName }) => LaunchTemplateName).filter((name) =>
      name.startsWith(`${this.namespace}-`),
    );
  }

  iamCalls() {
    return this.awsCalls().filter(({ action }) => action.startsWith('iam:'));
  }
}

export function useClassScene(args?: string[], options = {}) {
  return useScene(args, { scene: new ClassScene(), ...options });
}
