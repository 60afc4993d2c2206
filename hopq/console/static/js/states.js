// States, each with a shape as well as a colour.

import { h } from "./dom.js";
import { number } from "./format.js";

/** The states in the order of a progress bar. */
export const STATES = ["finished", "failed", "canceled", "stopping", "running", "held", "queued"];
/** The states, with those that most need attention first. */
export const BY_URGENCY = [
  "failed",
  "held",
  "stopping",
  "running",
  "queued",
  "canceled",
  "finished",
];

/** Each state's icon, as strokes in a 16 by 16 box. */
export const SHAPES = {
  queued: "M8 4.5a3.5 3.5 0 1 0 0 7a3.5 3.5 0 1 0 0-7",
  held: "M6 4.5v7M10 4.5v7",
  running: "M6 4.5v7L11.5 8zM7.5 7v2",
  stopping: "M5 5h6v6H5z",
  finished: "M4 8.5l2.8 2.8L12 5.2",
  failed: "M5 5l6 6M11 5l-6 6",
  canceled: "M4.5 8h7",
  requeued: "M11.5 8.5a3.5 3.5 0 1 1-3.5-3.5h2M8.5 3l2 2l-2 2",
  preempted: "M8 4v6M5.5 7.5L8 10l2.5-2.5M4.5 12.5h7",
  reserved: "M5 4h6v8L8 9.5L5 12z",
  maintenance: "M4 12l4-4M9.5 3.8a2.7 2.7 0 1 0 2.7 2.7",
};
const LOOKS_LIKE = {
  up: "finished",
  suspect: "stopping",
  down: "failed",
  drained: "held",
  rebooting: "running",
  removed: "canceled",
  "on hold": "held",
};

/** What each kind of request does to an attempt. */
export const STOPPED = { cancel: "canceled", finish: "finished", requeue: "requeued" };

export const hasEnded = (state) => ["finished", "failed", "canceled"].includes(state);
export const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

export function mark(state) {
  const look = LOOKS_LIKE[state] ?? state;
  const props = { class: look, viewBox: "0 0 16 16", "aria-hidden": true };
  return h("svg.mark", props, h("path", { d: SHAPES[look] ?? SHAPES.queued }));
}

export const badge = (state) => h("span.badge", mark(state), state);

/** Picks the one state that sums up many tasks. */
export function overall(counts) {
  const order = ["running", "stopping", "held", "failed", "queued", "finished", "canceled"];
  return order.find((state) => counts[state]) ?? "queued";
}

export function inWords(counts) {
  const present = STATES.filter((state) => counts[state]);
  return present.map((state) => `${number(counts[state])} ${state}`).join(", ");
}

export function bar(counts) {
  const label = inWords(counts);
  const part = (state) =>
    counts[state] > 0 && h("span", { class: state, style: { flexGrow: counts[state] } });
  return h("span.bar", { role: "img", "aria-label": label, title: label }, STATES.map(part));
}

export function progress(counts) {
  const ended = STATES.filter(hasEnded).reduce((sum, state) => sum + (counts[state] ?? 0), 0);
  return h(
    ".progress",
    bar(counts),
    h("span.quiet", `${number(ended)} / ${number(total(counts))}`),
  );
}
