import { CLUSTER_NAME } from '../../sandbox/aws/shared/environment.js';
import { awsActions } from '../../src/domain/iam/policy.js';
import { asChartsAccount } from './chart.js';

function featuresOf(args, variables) {
  const given = (name) => {
    const flag = args.findLast((arg) => arg.startsWith(`--${name}`));
    const variable = name.replaceAll('-', '_').toUpperCase();
    return flag ? (flag.split('=')[1] ?? true) : (variables[`MORTISE_${variable}`] ?? variables[variable]);
  };
  return {
    clusterName: CLUSTER_NAME,
    karpenterApi: given('karpenter-api') ?? 'observe',
    interruptionQueue: given('interruption-queue'),
    followLatest: Boolean(variables.FOLLOWS_LATEST),
    lifecycleHook: given('lifecycle-hook'),
    awaitLoadBalancers: given('await-load-balancers') !== 'false',
  };
}

/** Credentials with no more than the chart's RBAC and the actions of `iam-policy` give these flags. */
export async function leastPrivilege(sandbox, args, variables) {
  const features = featuresOf(args, variables);
  const kubeconfig = variables.KUBECONFIG ?? sandbox.controlPlane.kubeconfig();
  return {
    KUBECONFIG: await asChartsAccount(sandbox, kubeconfig, features.karpenterApi),
    MORTISE_PROBE_NAMESPACE: `mortise-${features.karpenterApi}`,
    AWS_ACCESS_KEY_ID: sandbox.aws.faults.keyAllowing(awsActions(features)),
  };
}
