import { AwsError } from '../../clients/aws/call.js';
import type { Images } from '../../clients/aws/selectors.js';
import { readMinorVersion } from '../../clients/kubernetes/installation.js';
import type { AmiTerm } from '../../domain/api/ec2-node-class.js';
import { awsFinding } from '../../domain/blockers/blocker.js';
import { AMI_MIN_AGE } from '../../domain/names/names.js';
import {
  type AliasParameter,
  type Ami,
  type Candidate,
  chooseAmis,
  lookUpAlias,
} from '../../domain/node-class/amis.js';
import { type AgeFacts, chooseAgedAmis, type WaitingAmis } from '../../domain/node-class/min-age.js';
import type { NodeClass } from '../../domain/node-class/node-class.js';
import { hasCurrentAnswer, type Lookup } from '../../domain/node-class/status.js';
import { UserError } from '../../domain/primitives/errors.js';
import { hashOf } from '../../domain/primitives/hash.js';
import { listed, quoted, sample } from '../../domain/primitives/text.js';
import { DURATION_ADVICE, durationIn } from '../../domain/primitives/time.js';
import type { ClassWriter } from '../shared/writers.js';

/** Turns a failed AWS call, or an answer that makes no sense, into a failed lookup. */
export async function attempt<L>(
  subject: string,
  lookUp: () => Promise<L>,
): Promise<L | (Lookup<never> & { outcome: 'failed' })> {
  try {
    return await lookUp();
  } catch (error) {
    if (error instanceof UserError) return { outcome: 'failed', message: error.message, passing: false };
    if (!(error instanceof AwsError)) throw error;
    const { message, clearsByItself } = awsFinding(error.failure, subject);
    return { outcome: 'failed', message, passing: clearsByItself };
  }
}

export function lookUpList<T>(field: string, reason: string, find: () => Promise<T[]>): Promise<Lookup<T[]>> {
  return attempt(`spec.${field}`, async (): Promise<Lookup<T[]>> => {
    const value = await find();
    return value.length > 0
      ? { outcome: 'found', value }
      : { outcome: 'missing', reason, message: `Nothing matches spec.${field}.` };
  });
}

export type AmiLookup = Lookup<Ami[]> & { changesAtMs?: number; waiting?: WaitingAmis };

export function lookUpAmis(
  { services, signal, nodeClass }: ClassWriter,
  terms: readonly AmiTerm[],
): Promise<AmiLookup> {
  return attempt('spec.amiSelectorTerms', async (): Promise<AmiLookup> => {
    const minAgeMs = durationIn(nodeClass.annotations, AMI_MIN_AGE);
    // A slip of the pen must neither stop launches nor let a new image through.
    if (minAgeMs === undefined)
      return {
        outcome: 'failed',
        message: `${AMI_MIN_AGE} is ${quoted(nodeClass.annotations[AMI_MIN_AGE] ?? '')}, and ${DURATION_ADVICE}.`,
        passing: false,
      };

    const alias = terms[0]?.alias;
    const published = alias
      ? lookUpAlias(alias, await readMinorVersion(services.api, signal))
      : { parameters: [] };
    if ('unsupported' in published)
      return { outcome: 'missing', reason: 'UnsupportedAlias', message: `${published.unsupported}.` };

    const { candidates, deadEnds, unseen } = await findCandidates(
      services.aws.images,
      terms,
      published.parameters,
    );
    const termsHash = hashOf(terms);
    const { amis, changesAtMs, waiting } =
      minAgeMs > 0
        ? chooseAgedAmis(
            { minAgeMs, candidates, earlier: await findEarlier(services.aws.images, nodeClass, termsHash) },
            services.clock.now(),
          )
        : { ...chooseAmis(candidates, services.clock.now()), waiting: undefined };
    // SSM can name a new release before EC2 shows it. Its variant must not drop out meanwhile.
    const hasShrunk =
      hasCurrentAnswer(nodeClass, 'AMIsReady') && amis.length < (nodeClass.status.amis?.length ?? 0);
    if (alias && unseen.length > 0 && hasShrunk) {
      return {
        outcome: 'failed',
        message: `EC2 does not show ${listed(sample(unseen))}, which ${alias} names.`,
        passing: true,
      };
    }
    if (amis.length > 0)
      return {
        outcome: 'found',
        value: amis,
        changesAtMs,
        waiting: waiting && { terms: termsHash, amis: waiting },
      };
    const hint = deadEnds.length > 0 ? ` SSM has no image id at ${listed(sample(deadEnds, 2))}.` : '';
    return {
      outcome: 'missing',
      reason: 'AMINotFound',
      message: `No available amd64 or arm64 image matches spec.amiSelectorTerms.${hint}`,
    };
  });
}

/** Other terms are someone's word that the class is to have other images, so nothing is kept from before. */
async function findEarlier(
  images: Images,
  nodeClass: NodeClass,
  termsHash: string,
): Promise<AgeFacts['earlier']> {
  const { status, waitingAmis } = nodeClass;
  const hasSameTerms = waitingAmis?.terms === termsHash;
  const inUse = hasSameTerms || hasCurrentAnswer(nodeClass, 'AMIsReady') ? (status.amis ?? []) : [];
  const amis = [...inUse, ...(hasSameTerms ? waitingAmis.amis : [])];
  const found = await images.byIds([...new Set(amis.map(({ id }) => id))]);
  return amis.flatMap((ami) =>
    found.filter(({ id }) => id === ami.id).map((image) => ({ ami, image, isInUse: inUse.includes(ami) })),
  );
}

/** Any call that fails fails the whole search: a variant that silently dropped out would strand its nodes. */
async function findCandidates(
  images: Images,
  terms: readonly AmiTerm[],
  published: readonly AliasParameter[],
): Promise<{ candidates: Candidate[]; deadEnds: string[]; unseen: string[] }> {
  const parameters = [
    ...published,
    ...terms.flatMap(({ ssmParameter }) =>
      ssmParameter ? { name: ssmParameter, variants: [undefined] } : [],
    ),
  ];
  const read = await Promise.all(
    parameters.map(async ({ name, variants }) => ({
      name,
      variants,
      id: (await images.parameter(name)) ?? '',
    })),
  );
  const pinned = [
    ...read.filter(({ id }) => id.startsWith('ami-')),
    ...terms.flatMap(({ id }) => (id ? { id, variants: [undefined] } : [])),
  ];
  const searches = terms.filter(({ alias, id, ssmParameter }) => ![alias, id, ssmParameter].some(Boolean));

  const [byId, ...searched] = await Promise.all([
    images.byIds([...new Set(pinned.map(({ id }) => id))]),
    ...searches.map((term) => images.search(term)),
  ]);
  const candidates = byId.flatMap((image) =>
    pinned
      .filter(({ id }) => id === image.id)
      .flatMap(({ variants }) => variants.map((variant) => ({ image, variant }))),
  );
  return {
    candidates: [...candidates, ...searched.flat().map((image) => ({ image }))],
    unseen: pinned.map(({ id }) => id).filter((id) => !byId.some((image) => image.id === id)),
    deadEnds: read.filter(({ id }) => !id.startsWith('ami-')).map(({ name }) => name),
  };
}
