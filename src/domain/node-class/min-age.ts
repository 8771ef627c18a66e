// `mortise.sh/ami-min-age`, which keeps a class off an image until others have tried it.
import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { type ConditionUpdate, trueCondition } from '../kubernetes/conditions.js';
import { AMI_MIN_AGE } from '../names/names.js';
import { listed, sample } from '../primitives/text.js';
import { earliest, formatTimestamp } from '../primitives/time.js';
import { uniqueById } from '../primitives/unique.js';
import { type Ami, amiList, type Candidate, chooseAmis, type Image } from './amis.js';

export const AMIS_WAITING = 'AMIsWaiting';

/** An alias names only the newest release. If each came before the last was old enough, none would be used unless they were remembered. */
export const waitingAmis = z.object({
  /** A hash of the selector terms that found them. */
  terms: z.string(),
  amis: z.array(amiList.element.extend({ untilMs: z.number() })),
});
export type WaitingAmis = z.output<typeof waitingAmis>;

const MAX_REMEMBERED = 50;

export interface AgeFacts {
  minAgeMs: number;
  /** What the selector terms match now. */
  candidates: readonly Candidate[];
  /** The AMIs that the same terms gave earlier, in use or waiting, with those of their images that still exist. */
  earlier: readonly { ami: Ami; image: Image; isInUse: boolean }[];
}

/** Like `chooseAmis`, but an image that is too young gives way to the newest older one, if there is one. */
export function chooseAgedAmis(
  { minAgeMs, candidates, earlier }: AgeFacts,
  nowMs: number,
): { amis: Ami[]; waiting: WaitingAmis['amis']; changesAtMs?: number } {
  const { amis: newest, changesAtMs } = chooseAmis(candidates, nowMs);
  const known = [
    ...candidates.flatMap((candidate) =>
      chooseAmis([candidate], nowMs).amis.map((ami) => ({ ami, image: candidate.image })),
    ),
    ...earlier,
  ];
  // A class never moves back from an image because the annotation has been added or raised.
  const untilMsOf = ({ id, createdAtMs = 0 }: Image): number =>
    earlier.some(({ ami, isInUse }) => isInUse && ami.id === id) ? 0 : createdAtMs + minAgeMs;

  const choices = newest.map((winner) => {
    const createdAtMs = known.find(({ ami }) => ami.id === winner.id)?.image.createdAtMs ?? 0;
    // A release that is newer than what the alias names now has been withdrawn.
    const rivals = known
      .filter(
        ({ ami, image }) =>
          isDeepStrictEqual(ami.requirements, winner.requirements) &&
          (ami.id === winner.id || (image.createdAtMs ?? 0) < createdAtMs),
      )
      .map(({ ami, image }) => ({
        ...ami,
        deprecated: (image.deprecatedAtMs ?? Infinity) <= nowMs,
        untilMs: untilMsOf(image),
        createdAtMs: image.createdAtMs ?? 0,
      }))
      .sort((a, b) => b.createdAtMs - a.createdAtMs);
    const index = rivals.findIndex(({ untilMs }) => nowMs >= untilMs);
    const { id, name, deprecated } = rivals[index] ?? winner;
    return {
      chosen: { ...winner, id, name, deprecated },
      waiting: uniqueById(rivals.slice(0, Math.max(0, index))),
    };
  });

  const waiting = choices
    .flatMap((choice) =>
      choice.waiting.map(({ id, name, requirements, untilMs }) => ({ id, name, requirements, untilMs })),
    )
    .sort((a, b) => a.untilMs - b.untilMs)
    .slice(0, MAX_REMEMBERED);
  return {
    amis: choices.map(({ chosen }) => chosen),
    waiting,
    changesAtMs: earliest(changesAtMs, waiting[0]?.untilMs),
  };
}

export function waitingCondition(waiting: WaitingAmis['amis'] = []): ConditionUpdate[] {
  const images = uniqueById(waiting).map(
    ({ id, name, untilMs }) => `${id}${name ? ` (${name})` : ''} until ${formatTimestamp(untilMs)}`,
  );
  return images.length > 0
    ? [
        trueCondition(
          AMIS_WAITING,
          'ImageTooYoung',
          `${AMI_MIN_AGE} keeps the class off ${listed(sample(images, 5))}.`,
        ),
      ]
    : [];
}
