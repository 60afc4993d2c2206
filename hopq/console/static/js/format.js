// Numbers, times and other people's text, as they are shown.

// Control codes, and the marks that would turn the text around them back to front.
const UNSEEN = /\0([89a-f][0-9a-f])|[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const NUMBER = new Intl.NumberFormat("en");
const BRIEF = new Intl.NumberFormat("en", { notation: "compact" });
const FEW_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const TIME = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** Escapes the characters that could hide or disguise other text. */
export function visible(text) {
  return text.replace(UNSEEN, (found, rawByte) => {
    const code = rawByte ?? found.charCodeAt(0).toString(16).padStart(2, "0");
    return code.length > 2 ? `\\u${code}` : `\\x${code}`;
  });
}

export const number = (value) => NUMBER.format(value);
export const briefly = (value) => BRIEF.format(value);
/** Rounds to three digits, but never rounds away a whole unit, or shows a long fraction. */
export const roughly = (value) =>
  value >= 100 ? number(Math.round(value)) : FEW_DIGITS.format(Number(value.toFixed(5)));
export const percent = (share) =>
  share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
/** Only for the page's own words. A message may start with a name, whose case must stay. */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const timeOfDay = (moment) => TIME.format(new Date(moment));
export const day = (moment) => DAY.format(new Date(moment));

export function clock(moment) {
  if (!moment) return null;
  const isToday = new Date(moment).toDateString() === new Date().toDateString();
  return isToday ? timeOfDay(moment) : `${day(moment)}, ${timeOfDay(moment)}`;
}

/** A day and a time of day without its seconds, for what is planned. */
export const minute = (moment) => `${day(moment)}, ${timeOfDay(moment).slice(0, 5)}`;

export function duration(seconds) {
  if (seconds == null) return null;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "m"],
    [1, "s"],
  ];
  const at = units.findIndex(([length]) => whole >= length);
  const [[large, name], [small, next] = []] = units.slice(at);
  const rest = small ? Math.floor((whole % large) / small) : 0;
  return `${Math.floor(whole / large)}${name}${rest ? ` ${rest}${next}` : ""}`;
}

/** How long a job, a task or an attempt ran, or has run so far. */
export function elapsed({ started, ended, run_time }) {
  if (run_time != null || !started) return run_time ?? null;
  const seconds = Math.max(
    ((ended ? Date.parse(ended) : Date.now()) - Date.parse(started)) / 1000,
    0,
  );
  return ended ? seconds : Math.max(Math.floor(seconds), 1);
}

export function size(bytes) {
  if (bytes == null) return null;
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 100 ? 1 : 0))}${"BKMGTP"[power]}`;
}

export function command(given) {
  if (typeof given === "string") return given;
  const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;
  return given.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : quoted(word))).join(" ");
}
