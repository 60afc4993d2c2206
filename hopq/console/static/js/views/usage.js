// What was charged in a period: as a chart, as a table, and against the projects' budgets.

import { h } from "../dom.js";
import { counted, number, percent, roughly, sentence } from "../format.js";
import { keep, use } from "../live.js";
import { listOf } from "../policy.js";
import { go, here } from "../router.js";
import { card, chips, heading, paging, pending } from "../widgets/parts.js";
import { budgetsCard } from "../widgets/policy_cards.js";
import { stackedChart, swatch } from "../widgets/stacked_chart.js";
import { table } from "../widgets/table.js";

const ROWS = 20;
const HOUR = 3600;
const GROUPS = ["user", "project", "partition"];
// In each of these, the first choice is the default, which the address leaves out.
const PERIODS = {
  month: "This month",
  "last-month": "Last month",
  week: "7 days",
  quarter: "90 days",
  year: "12 months",
};
const GROUPINGS = Object.fromEntries(GROUPS.map((group) => [group, `By ${group}`]));
const MEASURES = { cpu_seconds: "CPU hours", gpu_seconds: "GPU hours" };

// Usage is kept by the day in UTC, so its dates are never turned into local time.
const inUtc = (parts) => new Intl.DateTimeFormat("en", { ...parts, timeZone: "UTC" });
const NAMES = {
  day: [inUtc({ month: "short", day: "numeric" }), inUtc({ dateStyle: "medium" })],
  month: [inUtc({ month: "short", year: "numeric" }), inUtc({ month: "long", year: "numeric" })],
};

const hours = (seconds) => roughly(seconds / HOUR);
const nameOf = (name, by) => name || `(no ${by})`;
const chosen = (choices, value) =>
  Object.hasOwn(choices, value) ? value : Object.keys(choices)[0];

export function usageView({ params }) {
  const { first, last, user, project, partition } = params;
  const period = chosen(PERIODS, params.period);
  const [by, measure] = [chosen(GROUPINGS, params.by), chosen(MEASURES, params.measure)];
  const asked = { period, first, last, by, measure, user, project, partition };
  const answer = use("usage", asked, { every: 15_000 });
  const usage = answer.data;
  const filters = GROUPS.filter((group) => params[group]);
  const title = ["Usage", filters.map((group) => `${group} ${params[group]}`).join(", ")]
    .filter(Boolean)
    .join(" of ");
  const unfiltered = here({ user: null, project: null, partition: null, page: null });
  const projects = listOf("projects") ?? [];
  const body = [
    heading([], title, filters.length > 0 && h("a.aside", { href: unfiltered }, "Show all usage")),
    h(
      "section.card",
      { "aria-label": "Period and utilisation" },
      h(
        "header",
        choice("Period", "period", PERIODS, !first && !last && period, { first: null, last: null }),
        dates(first ?? usage?.first, last ?? usage?.last),
      ),
      usage ? utilisation(usage.cluster) : pending(answer),
    ),
    h(
      "section.card",
      { "aria-label": "Chart" },
      h(
        "header",
        choice("Grouping", "by", GROUPINGS, by),
        choice("Measure", "measure", MEASURES, measure),
      ),
      usage && chart(usage, by, MEASURES[measure]),
      usage && caveats(usage),
    ),
    usage?.groups.length > 0 && totalsCard(usage, by, measure, params),
    usage && budgetsCard(projects.filter(({ name }) => !project || name === project)),
  ];
  return { title, body };
}

/** Chips for one parameter. None is marked if `current` is false. */
function choice(label, name, choices, current, reset = {}) {
  const valueOf = (key) => (key === Object.keys(choices)[0] ? "" : key);
  const each = Object.entries(choices).map(([key, label]) => ({ value: valueOf(key), label }));
  return chips(label, name, valueOf(current), each, { page: null, ...reset });
}

/** Boxes for the first and the last day. They follow the period, until the user edits them. */
function dates(first, last) {
  const typed = keep(`days from ${first} to ${last}`, () => ({ first, last }));
  const box = (label, name) => {
    const oninput = ({ target }) => (typed[name] = target.value);
    const range = { min: "2000-01-01", max: "2199-12-31", required: true };
    return h("label", label, h("input", { type: "date", value: typed[name], oninput, ...range }));
  };
  function onsubmit(event) {
    event.preventDefault();
    go(here({ ...typed, period: null, page: null }));
  }
  return h(
    "form.dates",
    { onsubmit },
    box("From", "first"),
    box("To", "last"),
    h("button", "Show"),
  );
}

function utilisation(cluster) {
  const figure = (label, part, whole, unit) =>
    whole > 0 &&
    h(
      "div",
      { key: label },
      h("dt", label),
      h("dd", h("strong", percent(part / whole)), ` ${hours(part)} of ${hours(whole)} ${unit}`),
    );
  const { cpu_seconds, cpu_seconds_down, cpu_seconds_offered: cpus } = cluster;
  if (!cpus) return h("p.empty", "The cluster had no nodes in this period.");
  return h(
    "dl.figures",
    figure("The cluster's CPU utilisation", cpu_seconds, cpus, "CPU hours"),
    figure("GPU utilisation", cluster.gpu_seconds, cluster.gpu_seconds_offered, "GPU hours"),
    figure("Lost to nodes that were down", cpu_seconds_down, cpus, "CPU hours"),
  );
}

function chart(usage, by, unit) {
  if (!usage.series.length) return h("p.empty", `No ${unit} were charged in this period.`);
  const [short, long] = NAMES[usage.unit];
  const columns = usage.columns.map((text) => ({
    short: short.format(new Date(text)),
    long: long.format(new Date(text)),
  }));
  const series = usage.series.map(({ name, values }, at) => ({
    name: name === null ? `other ${by}s` : nameOf(name, by),
    look: name === null ? "rest" : at + 1,
    values: values.map((seconds) => seconds / HOUR),
  }));
  return stackedChart({ label: `${unit} in each ${usage.unit}, by ${by}`, unit, columns, series });
}

/** Says what the chart and the table leave out. */
function caveats({ partial, cluster: { cpu_seconds_running: running } }) {
  const sentences = [
    "Days are in UTC.",
    partial && "You see your own usage and your projects'.",
    running > 0 &&
      `A task is charged when it ends; the cluster's running tasks have held ${hours(running)} CPU hours so far.`,
  ];
  return h("p.note", sentences.filter(Boolean).join(" "));
}

function totalsCard({ groups, series }, by, measure, params) {
  const all = groups.reduce((sum, group) => sum + group[measure], 0);
  // A group's link narrows the page to that group, and splits it in another way.
  const next = GROUPS.find((group) => group !== by && !params[group]);
  const title = ({ name }) => {
    const href = name && next && !params[by] && here({ [by]: name, by: next, page: null });
    const look = series.findIndex((each) => each.name === name) + 1 || "rest";
    return h("span.badge", swatch(look), href ? h("a", { href }, name) : nameOf(name, by));
  };
  const busy = ({ cpu_time, cpu_seconds }) => cpu_seconds > 0 && percent(cpu_time / cpu_seconds);
  const columns = [
    [sentence(by), title, "name"],
    ["CPU hours", (group) => hours(group.cpu_seconds), "number"],
    ["GPU hours", (group) => hours(group.gpu_seconds), "number"],
    [
      `Share of ${MEASURES[measure]}`,
      (group) => all > 0 && percent(group[measure] / all),
      "number spare",
    ],
    ["CPUs kept busy", busy, "number spare"],
    ["Memory, G hours", (group) => hours(group.memory_byte_seconds / 2 ** 30), "number wide"],
    ["Attempts", (group) => number(group.attempts), "number wide"],
  ];
  const { skip, links } = paging(params.page, groups.length, ROWS);
  const rows = groups.slice(skip, skip + ROWS);
  return card(
    "Totals",
    h("span.quiet", counted(groups.length, by)),
    table({ label: "Totals", columns, rows, id: (group) => `group ${group.name}` }),
    links,
  );
}
