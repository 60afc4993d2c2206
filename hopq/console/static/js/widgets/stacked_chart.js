// A column chart in which each column is a stack of series. Its numbers can be read as text too.

import { h } from "../dom.js";
import { roughly } from "../format.js";
import { keep, redraw } from "../live.js";

const LABEL_PIXELS = 90;

/** A square in the colour of a series. `look` is its number from 1, or "rest". */
export const swatch = (look) => h("span.swatch", { class: `series-${look}` });

/**
 * Draws a chart. A column is {short, long}, its two names. A series is {name, look, values}, with a
 * value for each column, counted in `unit`.
 */
export function stackedChart({ label, unit, columns, series }) {
  const totals = columns.map((_, at) => series.reduce((sum, { values }) => sum + values[at], 0));
  const marks = scale(Math.max(...totals));
  const height = (value) => `${(100 * value) / marks.at(-1)}%`;
  const pointer = keep(`pointer in ${label}`, () => ({}));
  const find = (name) => columns.findIndex(({ long }) => long === name);
  const [pointed, focused] = [find(pointer.at), find(pointer.focused)];
  const labelEvery = Math.ceil((columns.length * LABEL_PIXELS) / Math.min(innerWidth - 80, 1400));

  const column = ({ short, long }, at) => {
    const present = series.filter(({ values }) => values[at] > 0);
    const parts = present.map(({ name, values }) => `; ${name} ${roughly(values[at])}`);
    const props = {
      key: long,
      role: "img",
      class: at === pointed ? "chosen" : null,
      // The Tab key stops once in the chart, however many columns it has.
      tabindex: at === (focused < 0 ? columns.length - 1 : focused) ? 0 : -1,
      "aria-label": `${long}: ${roughly(totals[at])} ${unit}${parts.join("")}`,
      onfocus: () => (Object.assign(pointer, { at: long, focused: long }), redraw()),
      onblur: () => ((pointer.at = null), redraw()),
      onpointerenter: () => ((pointer.at = long), redraw()),
    };
    const piece = ({ look, values }) =>
      h("span", { key: look, class: `series-${look}`, style: { height: height(values[at]) } });
    const isLabelled = at % labelEvery === 0 && (at === 0 || columns.length - at >= labelEvery / 3);
    return h(".stack", props, present.map(piece), isLabelled && h("span.label", short));
  };
  const line = (value) => h(".level", { style: { bottom: height(value) } }, roughly(value));
  const valueOf = (values) => (pointed < 0 ? values.reduce((a, b) => a + b) : values[pointed]);
  const entry = ({ name, look, values }) =>
    h("li", { key: look }, swatch(look), h("span.name", name), roughly(valueOf(values)));
  const onpointerleave = () => ((pointer.at = null), redraw());
  return h(
    ".chart",
    h(
      ".plot",
      h("div", { "aria-hidden": true }, marks.map(line)),
      h(
        ".stacks",
        { role: "group", "aria-label": label, onkeydown, onpointerleave },
        columns.map(column),
      ),
    ),
    h(
      ".key",
      h("h3", columns[pointed]?.long ?? "Whole period"),
      h("p.quiet", `${roughly(valueOf(totals))} ${unit}`),
      h("ul.plain", series.map(entry)),
    ),
  );
}

/** Returns round values for the vertical axis, from 0 up to at least `most`. */
function scale(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * [1, 2, 5, 10].find((each) => each * power * 5 >= most * (1 - 1e-9));
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, at) => at * step);
}

function onkeydown(event) {
  const { target, currentTarget: all } = event;
  const moves = {
    ArrowLeft: target.previousSibling,
    ArrowRight: target.nextSibling,
    Home: all.firstChild,
    End: all.lastChild,
  };
  if (!(event.key in moves) || event.altKey || event.metaKey) return;
  event.preventDefault();
  moves[event.key]?.focus();
}
