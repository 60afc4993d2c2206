// A running task's CPUs and memory over time, each against what it asked for.

import { h } from "../dom.js";
import { duration, roughly, size } from "../format.js";
import { keep, redraw, use } from "../live.js";
import { card } from "./parts.js";

const HEADROOM = 1.1;

/**
 * Returns the card for a task's present attempt, if there is anything to draw. The history
 * is on the task's node only while the task runs, so a page that is open keeps the last that it got.
 */
export function usageCharts(task, step) {
  const seen = keep(`use of ${task.id} ${task.attempt} ${task.started}`, () => ({ points: [] }));
  if (task.usage) {
    const { data } = use("usage_history", { id: task.id }, { every: 2000 });
    if (data?.attempt === task.attempt) seen.points = data.points;
  }
  if (!seen.points.length) return null;
  const chart = (label, key, asked, show) => plot(seen, { label, key, asked, show });
  return card(
    "Use over time",
    null,
    chart("CPUs", "cpus", step && (step.cpus ?? 1), roughly),
    chart("Memory", "memory", step?.memory, size),
  );
}

/** Draws one key of the points. Both plots read out the moment that the pointer is over. */
function plot(seen, { label, key, asked, show }) {
  const { points } = seen;
  const end = points.at(-1).elapsed;
  const most = Math.max(...points.map((point) => point[key]));
  const top = HEADROOM * Math.max(most, asked ?? 0) || 1;
  const x = (seconds) => ((100 * seconds) / end).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  const steps = points.map((point) => `V${y(point[key])}H${x(point.elapsed)}`).join("");
  const pointed = seen.share != null && points.find(({ elapsed }) => elapsed >= seen.share * end);
  const against = asked ? `, of ${show(asked)} asked for` : "";
  const summary = `at most ${show(most)}${against}`;
  const point = (share) => ((seen.share = share), redraw());
  const onpointermove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    point(Math.min(Math.max((clientX - left) / width, 0), 1));
  };
  const picture = {
    role: "img",
    "aria-label": `${label} over ${duration(end)}: ${summary}`,
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    onpointermove,
    onpointerleave: () => point(null),
  };
  const reading = pointed ? `${show(pointed[key])} after ${duration(pointed.elapsed)}` : summary;
  return h(
    ".trace",
    h("header", h("h3", label), h("span.quiet", reading)),
    h(
      "svg",
      picture,
      h("path.used", { d: `M0 100${steps}V100` }),
      asked ? h("path.asked", { d: `M0 ${y(asked)}H100` }) : null,
      pointed && h("path.pointed", { d: `M${x(seen.share * end)} 0V100` }),
    ),
    h("footer.quiet", { "aria-hidden": true }, h("span", "start"), h("span", duration(end))),
  );
}
