// Partitions, projects and advance reservations as tables.

import { h } from "../dom.js";
import { counted, duration, number, roughly } from "../format.js";
import { keep, redraw } from "../live.js";
import {
  admitted,
  countdown,
  kindOf,
  limitsInWords,
  partitionLink,
  projectLink,
  some,
  span,
} from "../policy.js";
import { badge } from "../states.js";
import { card, meter } from "./parts.js";
import { table } from "./table.js";

const ROWS_AT_FIRST = 6;

/** A card with a table of named things, or nothing if there are none. A long one starts short. */
function listCard(title, rows, columns) {
  if (!rows.length) return null;
  const list = keep(`list of ${title}`, () => ({ isWhole: false }));
  const onclick = () => ((list.isWhole = !list.isWhole), redraw());
  const toggle = list.isWhole ? "Show fewer" : `Show all ${number(rows.length)}`;
  return card(
    title,
    rows.length > ROWS_AT_FIRST &&
      h("button.link", { onclick, "aria-expanded": list.isWhole }, toggle),
    table({
      label: title,
      columns: columns.filter(Boolean),
      rows: list.isWhole ? rows : rows.slice(0, ROWS_AT_FIRST),
      id: (row) => row.name,
    }),
  );
}

export function reservationsCard(reservations) {
  const when = (each) => [span(each), " ", h("span.quiet", `(${countdown(each)})`)];
  const details = (each) => [
    each.nodes ? some(each.nodes) : "All nodes",
    !each.maintenance && `, for ${admitted(each)}`,
    each.note && `: ${each.note}`,
    " ",
    h("span.quiet", `(by ${each.by})`),
  ];
  return listCard("Reservations", reservations, [
    ["Reservation", (each) => each.name, "name"],
    ["Kind", (each) => badge(kindOf(each))],
    ["When", when, "folds"],
    ["Nodes and note", details, "prose below"],
  ]);
}

export function partitionsCard(partitions) {
  const name = (each) => [partitionLink(each.name), each.default && h("span.quiet", " (default)")];
  const gpus = (each) => each.gpus_offered > 0 && meter("GPUs", each.gpus, each.gpus_offered);
  return listCard("Partitions", partitions, [
    ["Partition", name, "name"],
    ["Nodes", (each) => number(each.nodes.length), "number"],
    ["Tasks", (each) => number(each.tasks), "number"],
    ["In line", (each) => number(each.waiting), "number"],
    ["CPUs", (each) => meter("CPUs", each.cpus, each.cpus_offered), "roomy"],
    partitions.some((each) => each.gpus_offered) && ["GPUs", gpus, "wide"],
    ["Rules", partitionRules, "prose below"],
  ]);
}

function partitionRules(partition) {
  const { default_time, max_time, max_nodes, max_priority, users, projects } = partition;
  const [perUser, total] = [partition.per_user, partition.total].map(limitsInWords);
  const rules = [
    (users || projects) && `for ${admitted(partition) || "nobody"}`,
    max_time && `${duration(max_time)} at most`,
    default_time && `${duration(default_time)} by default`,
    max_nodes && `${counted(max_nodes, "node")} for a task`,
    max_priority != null && `priority up to ${max_priority}`,
    perUser && `${perUser} for each user`,
    total && `${total} in all`,
    partition.preemptible && "preemptible",
  ];
  return rules.filter(Boolean).join(" · ") || h("span.quiet", "none");
}

/** The projects with what they hold now. */
export function projectsCard(projects) {
  return listCard("Projects", projects, [
    ["Project", (each) => projectLink(each.name), "name"],
    ["Tasks", (each) => number(each.tasks), "number"],
    ["In line", (each) => number(each.waiting), "number"],
    ["CPUs", (each) => number(each.cpus), "number"],
    ["GPUs", (each) => number(each.gpus), "number"],
    ["Recent CPU time", (each) => duration(each.usage), "number wide"],
    ["Weight", (each) => each.weight, "number wide"],
    ["Rules", projectRules, "prose below"],
  ]);
}

function projectRules(project) {
  const [limits, spent] = [limitsInWords(project), spentBudget(project)];
  const members = project.users ? admitted(project) || "nobody" : "anyone";
  return [`for ${members}`, limits && ` · ${limits} in all`, spent && [" · ", spent]];
}

/** The projects that have a budget, with the one that has spent the largest share of it first. */
export function budgetsCard(projects) {
  const shares = (project) => [share(project, "cpu"), share(project, "gpu")];
  const rows = projects
    .filter((each) => each.cpu_hours != null || each.gpu_hours != null)
    .sort((a, b) => Math.max(...shares(b)) - Math.max(...shares(a)));
  const column = (kind) => {
    const title = `${kind.toUpperCase()} hours`;
    const cell = ({ [`${kind}_hours`]: budget, [`${kind}_hours_used`]: used }) =>
      budget == null
        ? h("span.quiet", `${roughly(used)}, no budget`)
        : meter(title, used, budget, roughly);
    return rows.some((each) => each[`${kind}_hours`] != null) && [title, cell, "budget"];
  };
  return listCard("Budgets for this month", rows, [
    ["Project", (each) => projectLink(each.name), "name"],
    column("cpu"),
    column("gpu"),
    ["Note", spentBudget, "prose below"],
  ]);
}

/** The share that a project has spent of its budget of "cpu" or "gpu" hours, or 0 with none. */
function share(project, kind) {
  const budget = project[`${kind}_hours`];
  return budget == null ? 0 : budget ? project[`${kind}_hours_used`] / budget : 1;
}

function spentBudget(project) {
  const say = (text) => h("span.refusal", text);
  if (share(project, "cpu") >= 1) return say("CPU hours are spent, so new tasks wait");
  return share(project, "gpu") >= 1 && say("GPU hours are spent, so new tasks with GPUs wait");
}
