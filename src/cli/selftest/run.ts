// `mortise selftest`: its steps in order, and its report.
import { nodeRolloutSpec } from '../../domain/api/node-rollout.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { counted } from '../../domain/primitives/text.js';
import { describeLaunch } from '../../domain/replacement/group.js';
import {
  type Check,
  checksOfAftermath,
  checksOfBad,
  checksOfGood,
  type Observation,
  observationsOf,
  whyNotSetAside,
  withoutAccount,
} from '../../domain/selftest/checks.js';
import { REPLICAS } from '../../domain/selftest/workload.js';
import { connectAws, connectTo, explainAwsFailure, listRollouts } from '../rollout/objects.js';
import { planOf } from '../rollout/start.js';
import { confirm } from '../shared/confirm.js';
import { interruption } from '../shared/interrupt.js';
import { print, printAs, titled } from '../shared/print.js';
import type { SelftestFlags } from './flags.js';
import { Rehearsal } from './rehearsal.js';

export async function selftest(name: string, flags: SelftestFlags): Promise<void> {
  const snapshot = await connectTo(flags);
  if (!snapshot.installation)
    throw new UserError(
      'No Mortise has run in this cluster, or you may not read its ConfigMap in kube-system. Install it first.',
    );
  await snapshot.load({ needsNodes: true });
  const aws = await connectAws(snapshot);
  const rehearsal = new Rehearsal(snapshot, aws, name, flags);
  if (flags.cleanUp) {
    if (await confirm(snapshot, flags, [`It deletes ${rehearsal.describeObjects()}.`]))
      await rehearsal.cleanUp();
    return;
  }

  const found = await rehearsal.readView().catch(explainAwsFailure);
  const refusal = whyNotSetAside(found.group, found.nodes, found.pods);
  if (refusal)
    throw new UserError(
      rehearsal.hasLeftovers(found)
        ? `${refusal} An earlier run has left things there, which --clean-up removes.`
        : refusal,
    );
  const spec = nodeRolloutSpec.parse({ target: { autoScalingGroup: name }, all: true });
  await planOf(snapshot, () => Promise.resolve(aws), spec, await listRollouts(snapshot));
  const launches = await aws.groupCapacity.launchesOf(found.group).catch(explainAwsFailure);
  const size = found.group.desired;
  const preview = [
    `It replaces every node of Auto Scaling group ${name}, and then tries one more new node and takes that back.`,
    `That launches ${counted(size + 1, 'instance')} of ${describeLaunch(launches.usual)}, and more if one comes in the wrong zone.`,
    `It terminates as many, among them ${found.group.members.map(({ id }) => id).join(', ')}.`,
    `It creates ${rehearsal.describeObjects()}, and deletes them again.`,
  ];
  if (!(await confirm(snapshot, flags, preview))) return;

  const checks: Check[] = [];
  let observations: Observation[] = [];
  function note(...more: Check[]): void {
    checks.push(...more);
    print(more.map(({ claim, problem }) => (problem ? `FAILED  ${claim}: ${problem}` : `ok      ${claim}`)));
  }
  const signal = interruption();
  try {
    await rehearsal.cleanUp();
    await rehearsal.deploy({ failsOnNewNodes: false }, signal);
    note({ claim: `${REPLICAS} pods run on the group` });
    const good = await rehearsal.rollOut('good', signal);
    note(...checksOfGood(good, size, rehearsal.workloadKey));
    observations = observationsOf(found.group, launches, good, rehearsal.seen);
    if (good.phase === 'Complete') {
      const kept = await rehearsal.deploy({ failsOnNewNodes: true }, signal);
      note(...checksOfBad(await rehearsal.rollOut('bad', signal), rehearsal.workloadKey));
      await rehearsal.awaitPods(signal);
      note({ claim: 'Every pod is Ready again' });
      note(
        ...(await rehearsal.settled(
          (now) => checksOfAftermath({ ...now, found: found.group, kept }),
          signal,
        )),
      );
    }
  } catch (error) {
    note({
      claim: 'It ran to its end',
      problem: signal.aborted ? 'it was interrupted' : withoutAccount(messageOf(error)),
    });
  } finally {
    print(['Cleaning up. If this is cut short, run the same command with --clean-up.']);
    await rehearsal.cleanUp();
  }

  const failed = checks.filter(({ problem }) => problem).length;
  if (failed > 0) process.exitCode = 1;
  const [{ kubeletVersion } = {}] = found.nodes;
  printAs(
    flags.output,
    { passed: failed === 0, region: aws.aws.region, kubeletVersion, checks, observations },
    () => [
      ...titled(
        `What ${aws.aws.region} did, with kubelet ${kubeletVersion ?? 'unknown'}`,
        observations.map(({ question, answer }) => `${question} ${answer}`),
      ),
      '',
      `${checks.length - failed} passed, ${failed} failed`,
    ],
  );
}
