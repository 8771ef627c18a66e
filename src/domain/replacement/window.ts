// A maintenance window, such as "Mon-Fri 22:00-05:00 Europe/Berlin".
import { CronExpressionParser } from 'cron-parser';
import { LRUCache } from 'lru-cache';
import { UserError } from '../primitives/errors.js';
import { quoted } from '../primitives/text.js';
import { MINUTE_MS } from '../primitives/time.js';

const DAYS = ['sunday', 'monday', 'tuesday', 'wednesday', 'thursday', 'friday', 'saturday'];
const MINUTES_A_DAY = 24 * 60;

export interface Window {
  /** The days on which it opens. Sunday is 0. */
  days: number[];
  /** Minutes after midnight. One that closes no later than it opens closes on the next day. */
  opensAt: number;
  closesAt: number;
  timeZone: string;
}

export function parseWindow(text: string): Window {
  const [, days = '', opens, closes, timeZone = 'UTC'] =
    /^(.*?)\s*\b(\d\d?:\d\d)\s*[-–]\s*(\d\d?:\d\d)(?:\s+(\S+))?$/.exec(text.trim()) ?? [];
  if (opens === undefined || closes === undefined)
    throw new UserError(
      'Write a window such as "Mon-Fri 22:00-05:00 Europe/Berlin"; the days and the zone are optional.',
    );

  const window = {
    days: parseDays(days),
    opensAt: parseTime(opens) % MINUTES_A_DAY,
    closesAt: parseTime(closes),
    timeZone,
  };
  if (window.opensAt === window.closesAt)
    throw new UserError('It closes as it opens. For whole days, write 00:00-24:00.');
  if (!isTimeZone(timeZone))
    throw new UserError(`${quoted(timeZone)} is not a time zone such as Europe/Berlin or UTC.`);
  return window;
}

/** An abbreviation is refused because it is ambiguous: JavaScript takes BST for Bangladesh. */
function isTimeZone(timeZone: string): boolean {
  try {
    new Intl.DateTimeFormat('en', { timeZone });
    return /\/|^(utc|gmt)$/i.test(timeZone);
  } catch {
    return false;
  }
}

function parseTime(text: string): number {
  const [hours = 0, minutes = 0] = text.split(':').map(Number);
  if (minutes > 59 || hours * 60 + minutes > MINUTES_A_DAY)
    throw new UserError(`${text} is not a time of day.`);
  return hours * 60 + minutes;
}

function parseDays(text: string): number[] {
  if (text === '') return [...DAYS.keys()];

  const days = text.split(',').flatMap((range) => {
    const [first = 0, last = first] = range.split(/[-–](.*)/, 2).map(parseDay);
    return Array.from({ length: ((last - first + 7) % 7) + 1 }, (_, index) => (first + index) % 7);
  });
  return [...new Set(days)];
}

function parseDay(text: string): number {
  const name = text.trim().toLowerCase();
  const day = DAYS.findIndex((known) => name.length >= 3 && known.startsWith(name));
  if (day < 0) throw new UserError(`${quoted(text)} is not a day; write days as Mon-Fri or Sat,Sun.`);
  return day;
}

/** Exactly one of the two is set. */
export interface WindowState {
  opensAtMs?: number;
  closesAtMs?: number;
}

/** Every step asks at every change, and working out a local time is slow. */
const known = new LRUCache<string, WindowState>({ max: 100 });

export function windowAt(text: string, nowMs: number): WindowState {
  const minuteMs = nowMs - (nowMs % MINUTE_MS);
  const key = `${minuteMs} ${text}`;
  const state = known.get(key) ?? stateOf(parseWindow(text), minuteMs);
  known.set(key, state);
  return state;
}

function stateOf({ days, opensAt, closesAt, timeZone }: Window, nowMs: number): WindowState {
  const format = new Intl.DateTimeFormat('en', {
    timeZone,
    weekday: 'long',
    hour: 'numeric',
    minute: 'numeric',
    hourCycle: 'h23',
  });
  const local = Object.fromEntries(format.formatToParts(nowMs).map(({ type, value }) => [type, value]));
  const [day, time] = [parseDay(local.weekday ?? ''), Number(local.hour) * 60 + Number(local.minute)];

  const isOvernight = closesAt < opensAt;
  const openedToday = days.includes(day) && time >= opensAt && (isOvernight || time < closesAt);
  const openedYesterday = isOvernight && days.includes((day + 6) % 7) && time < closesAt;
  const minutesLeft = closesAt - time + (openedToday && isOvernight ? MINUTES_A_DAY : 0);
  if (openedToday || openedYesterday) return { closesAtMs: nowMs + minutesLeft * MINUTE_MS };

  const schedule = `${opensAt % 60} ${Math.floor(opensAt / 60)} * * ${days.join()}`;
  return {
    opensAtMs: CronExpressionParser.parse(schedule, { currentDate: nowMs, tz: timeZone }).next().getTime(),
  };
}
