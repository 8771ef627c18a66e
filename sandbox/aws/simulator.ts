import type { Statement } from '../../src/domain/iam/policy.js';
import { type Call, type Reply, xmlReply } from './shared/call.js';

/** moto has no policy simulator. This one models what the real one makes of context keys that it is not given. */
export class PolicySimulator {
  /** The caller's policy. Without one, the caller is an administrator. */
  policy: readonly Statement[] | undefined;
  /** The context key that a service control policy tests, such as `aws:RequestedRegion`. */
  organizationNeeds: string | undefined;

  answer({ params }: Call, isDenied: boolean): Reply {
    const action = params.get('ActionNames.member.1') ?? '';
    const given = [...params].flatMap(([name, value]) => (name.endsWith('.ContextKeyName') ? value : []));
    const isAllowedByOrganization =
      this.organizationNeeds === undefined || given.includes(this.organizationNeeds);
    const policy: readonly Pick<Statement, 'Action' | 'Condition'>[] = this.policy ?? [{ Action: [action] }];
    const lacking = policy
      .filter(({ Action }) => Action.includes(action))
      .map(({ Condition = {} }) =>
        Object.values(Condition)
          .flatMap((keys) => Object.keys(keys))
          .filter((key) => !given.includes(key)),
      );
    const isAllowed = isAllowedByOrganization && lacking.some((keys) => keys.length === 0);

    const member = {
      EvalActionName: action,
      EvalDecision: isDenied ? 'explicitDeny' : isAllowed ? 'allowed' : 'implicitDeny',
      MissingContextValues: { member: isAllowed ? [] : lacking.flat() },
      OrganizationsDecisionDetail: { AllowedByOrganizations: isAllowedByOrganization },
    };
    return xmlReply({
      SimulatePrincipalPolicyResponse: { SimulatePrincipalPolicyResult: { EvaluationResults: { member } } },
    });
  }
}
