import assert from 'node:assert/strict';
import fc from 'fast-check';
import { editReply, errorReply, itemsOf } from '../../sandbox/aws/shared/call.js';
import { teardownActivities } from '../../src/activities/teardown/index.js';
import { connectTeardown } from '../../src/inspect/teardown/connect.js';
import { SEEDED } from '../support/facts.js';
import { WorkflowHost } from '../support/in-process/workflow-host.js';
import { scaled, slowDescribe } from '../support/size.js';
import { exactTags, isWrite, useTeardownScene } from '../support/teardown-scene.js';

const OURS = exactTags('old');
const OWNED = { 'kubernetes.io/cluster/old': 'owned' };
const without = (key) => Object.fromEntries(Object.entries(OURS).filter(([other]) => other !== key));

const FOREIGN_TAGS = {
  'a name that extends ours': exactTags('old-2'),
  'a name that ours extends': exactTags('ol'),
  'another case': exactTags('OLD'),
  shared: { ...OURS, 'kubernetes.io/cluster/old': 'shared' },
  "a user's own": OWNED,
  "another cluster's, and owned by ours": { ...exactTags('new'), ...OWNED },
  'with no class': without('karpenter.k8s.aws/ec2nodeclass'),
  'with no EKS tag': without('eks:eks-cluster-name'),
  'with no owner': without('kubernetes.io/cluster/old'),
};
const SPARED_INSTANCES = {
  ...FOREIGN_TAGS,
  "a group's member": { ...OURS, 'aws:autoscaling:groupName': 'g' },
  released: { ...OURS, 'mortise.sh/released': 'true' },
};

/** Each adds resources to the account, and resolves to their ids. */
const LOOK_ALIKES = Object.fromEntries([
  ...Object.entries(SPARED_INSTANCES).flatMap(([name, tags]) =>
    [false, true].map((isEnded) => [
      `${isEnded ? 'an ended' : 'an'} instance: ${name}`,
      async (scene) => {
        const [id] = await scene.launch(tags);
        if (isEnded) await scene.terminateExternally(id);
        return [id, await scene.cniInterface(id)];
      },
    ]),
  ),
  ...Object.entries(FOREIGN_TAGS).flatMap(([name, tags]) => [
    [`a template: ${name}`, (scene) => scene.templateWith(tags)],
    [`a profile: ${name}`, (scene) => scene.profileFor('old', { tags })],
    [`an interface: ${name}`, (scene) => scene.addInterface(tags, 'mine')],
  ]),
  ['a profile of another region', (scene) => scene.profileFor('old', { region: 'eu-west-1' })],
  ['a profile below our path', (scene) => scene.profileFor('old', { Path: '/karpenter/us-west-2/old/a/b/' })],
  ['an early profile with no region', (scene) => scene.profileFor('old', { Path: '/' })],
  [
    'an early profile of another region',
    (scene) =>
      scene.profileFor('old', { Path: '/', tags: { ...OURS, 'topology.kubernetes.io/region': 'eu-west-1' } }),
  ],
  [
    "another cluster's CNI interface",
    (scene) => scene.cniInterface('i-0123456789abcdef0', { 'cluster.k8s.amazonaws.com/name': 'old-2' }),
  ],
  ['a CNI interface of a forgotten instance', (scene) => scene.cniInterface('i-0123456789abcdef1')],
  ['a CNI interface that names every instance', (scene) => scene.cniInterface('*')],
  [
    "a user's interface with the CNI's tag",
    (scene) => scene.addInterface({ 'cluster.k8s.amazonaws.com/name': 'old' }, 'mine'),
  ],
  ['load balancers', (scene) => scene.balancersFor('old', 'shop/web')],
  ['a volume', (scene) => scene.addVolume(OURS)],
]);

const LISTS = {
  'ec2:DescribeInstances': 'reservationSet',
  'ec2:DescribeLaunchTemplates': 'launchTemplates',
  'ec2:DescribeNetworkInterfaces': 'networkInterfaceSet',
};

const accounts = fc.record({
  lookAlikes: fc.shuffledSubarray(Object.keys(LOOK_ALIKES), { minLength: 20 }),
  /** What befalls each of the first calls. */
  troubles: fc.array(
    fc.oneof(
      { weight: 6, arbitrary: fc.constant('none') },
      { weight: 3, arbitrary: fc.constant('partial') },
      fc.constantFrom('deny', 'throttle', 'lose-reply', 'kill'),
    ),
    { minLength: 40, maxLength: 70 },
  ),
});

/** So that even a single run has every look-alike and every trouble. */
const EVERYTHING = {
  lookAlikes: Object.keys(LOOK_ALIKES),
  troubles: ['throttle', 'lose-reply', 'deny', 'kill', 'lose-reply', 'kill', 'throttle', 'deny'].flatMap(
    (trouble) => ['none', 'partial', 'none', 'none', 'partial', 'none', 'partial', 'none', trouble],
  ),
};

slowDescribe('a teardown in an account full of look-alikes', () => {
  const scene = useTeardownScene();

  /** Runs it as the command does, and resolves to its result, or to undefined if it was killed or has failed. */
  async function runOnce(host, killed) {
    const connections = await connectTeardown({
      clusterGone: true,
      clusterName: 'old',
      kubeconfig: '/dev/null',
    });
    const serving = host.serve(teardownActivities({ ...connections, say: () => undefined }), killed.signal);
    const target = { cluster: 'old', region: 'us-west-2', instanceIds: [], passIntervalMs: 1 };
    await host.ensureRunning({ workflowId: 'teardown', type: 'tearDownCluster', input: { target } });
    const result = await Promise.race([
      host
        .getHandle('teardown')
        .result()
        .catch(() => undefined),
      serving,
    ]);
    killed.abort();
    return result;
  }

  it("writes to nothing foreign through partial lists, denials and kills, and deletes all that is the cluster's", () =>
    fc.assert(
      fc.asyncProperty(accounts, async ({ lookAlikes, troubles }) => {
        await scene.emptyAccount();
        const { instances, ...others } = await scene.leftByKarpenter('old');
        const own = [
          ...instances,
          ...Object.values(others),
          await scene.profileFor('old', {
            Path: '/',
            tags: { ...OURS, 'topology.kubernetes.io/region': 'us-west-2' },
          }),
          await scene.cniInterface('i-0123456789abcdef2', { 'cluster.k8s.amazonaws.com/name': 'old' }),
          await scene.addInterface(
            { ...OWNED, 'eks:eni:owner': 'eks-vpc-resource-controller' },
            'aws-k8s-branch-eni',
          ),
        ];
        for (const name of lookAlikes) await LOOK_ALIKES[name](scene);

        const written = new Set();
        const coming = [...troubles];
        let killed;
        scene.aws.witness = async (call, next) => {
          const trouble = coming.shift();
          if (trouble === 'kill') killed.abort();
          if (trouble === 'deny') return errorReply(call, 403, 'AccessDenied', 'No.');
          if (trouble === 'throttle') return errorReply(call, 400, 'Throttling', 'Slow down.');
          if (isWrite(call))
            for (const [key, id] of call.params)
              if (!['Action', 'Version', 'RoleName'].includes(key)) written.add(id);
          const reply = await next(call);
          const list = LISTS[call.action];
          if (trouble === 'partial' && list)
            return editReply(
              reply,
              (body) =>
                (body[list] = {
                  item: itemsOf(body, list).filter((_item, index) => index % 2 === coming.length % 2),
                }),
            );
          return trouble === 'lose-reply' ? 'lost' : reply;
        };

        const host = new WorkflowHost();
        try {
          while (coming.length > 0) await runOnce(host, (killed = new AbortController()));
          host.terminateAll();
          assert.deepEqual(await runOnce(host, new AbortController()), { refusals: [] });
        } finally {
          scene.aws.witness = (call, next) => next(call);
        }
        assert.deepEqual([...written].sort(), own.sort());
      }),
      { ...SEEDED, examples: [[EVERYTHING]], numRuns: scaled(2, 60), endOnFailure: true },
    ));
});
