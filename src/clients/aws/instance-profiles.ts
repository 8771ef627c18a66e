import { type EC2Client, paginateDescribeInstances } from '@aws-sdk/client-ec2';
import {
  AddRoleToInstanceProfileCommand,
  CreateInstanceProfileCommand,
  DeleteInstanceProfileCommand,
  GetInstanceProfileCommand,
  type IAMClient,
  paginateListInstanceProfiles,
  RemoveRoleFromInstanceProfileCommand,
} from '@aws-sdk/client-iam';
import * as z from 'zod';
import { INSTANCE_STATES } from '../../domain/aws/instance.js';
import type { Profile } from '../../domain/node-class/node-class.js';
import { callerFor, tagList, tagMap, unless } from './call.js';

export const NO_SUCH_ENTITY = 'NoSuchEntityException';

const profileSchema = z
  .object({
    InstanceProfileName: z.string(),
    Path: z.string(),
    Arn: z.string(),
    Roles: z.array(z.object({ RoleName: z.string() })).default([]),
    Tags: tagMap,
  })
  .transform(({ InstanceProfileName, Path, Arn, Roles, Tags }): Profile => ({
    name: InstanceProfileName,
    path: Path,
    arn: Arn,
    roles: Roles.map(({ RoleName }) => RoleName),
    tags: Tags,
  }));

export class InstanceProfiles {
  private readonly callIam = callerFor('iam', 15);
  private readonly callEc2 = callerFor('ec2', 10);

  constructor(
    private readonly iam: IAMClient,
    private readonly ec2: EC2Client,
  ) {}

  async get(InstanceProfileName: string): Promise<Profile | undefined> {
    const call = this.callIam('GetInstanceProfile', () =>
      this.iam.send(new GetInstanceProfileCommand({ InstanceProfileName })),
    );
    const reply = await unless(call, NO_SUCH_ENTITY);
    return reply && profileSchema.parse(reply.InstanceProfile);
  }

  /** Lists the whole account's profiles. IAM leaves their tags out. */
  async list(): Promise<Pick<Profile, 'name' | 'path'>[]> {
    const pages = paginateListInstanceProfiles({ client: this.iam, pageSize: 1000 }, {});
    const all = await this.callIam.list('ListInstanceProfiles', pages, 'InstanceProfiles');
    return all.map((raw) => profileSchema.parse(raw));
  }

  /** Finding it there already is success: an earlier attempt made it. */
  async create(InstanceProfileName: string, Path: string, tags: Record<string, string>): Promise<void> {
    const command = new CreateInstanceProfileCommand({ InstanceProfileName, Path, Tags: tagList(tags) });
    await unless(
      this.callIam('CreateInstanceProfile', () => this.iam.send(command)),
      'EntityAlreadyExistsException',
    );
  }

  async addRole(InstanceProfileName: string, RoleName: string): Promise<void> {
    await this.callIam('AddRoleToInstanceProfile', () =>
      this.iam.send(new AddRoleToInstanceProfileCommand({ InstanceProfileName, RoleName })),
    );
  }

  async delete({ name: InstanceProfileName, roles }: Profile): Promise<void> {
    for (const RoleName of roles) {
      const command = new RemoveRoleFromInstanceProfileCommand({ InstanceProfileName, RoleName });
      await unless(
        this.callIam('RemoveRoleFromInstanceProfile', () => this.iam.send(command)),
        NO_SUCH_ENTITY,
      );
    }
    const command = new DeleteInstanceProfileCommand({ InstanceProfileName });
    // A conflict means that our read of its roles was stale. The caller's read-back finds it still there.
    await unless(
      this.callIam('DeleteInstanceProfile', () => this.iam.send(command)),
      NO_SUCH_ENTITY,
      'DeleteConflictException',
    );
  }

  /** The ids of the instances that would break without it, stopped ones included. */
  async instancesUsing({ arn }: Profile): Promise<string[]> {
    const Filters = [
      { Name: 'iam-instance-profile.arn', Values: [arn] },
      { Name: 'instance-state-name', Values: INSTANCE_STATES.filter((state) => state !== 'terminated') },
    ];
    const pages = paginateDescribeInstances({ client: this.ec2, pageSize: 1000 }, { Filters });
    const reservations = await this.callEc2.list('DescribeInstances', pages, 'Reservations');
    return reservations
      .flatMap(({ Instances = [] }) => Instances.map(({ InstanceId = '' }) => InstanceId))
      .sort();
  }
}
