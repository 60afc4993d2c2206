// One node: its load, the tasks on it, and what has happened to it.

import { ON_NODES, ON_WORK, buttons, selectionBar } from "../actions.js";
import { query } from "../api.js";
import { h } from "../dom.js";
import { clock, size } from "../format.js";
import { use } from "../live.js";
import { commas, covers, listOf, partitionLink, reservationNotices } from "../policy.js";
import { selectedRows, subject } from "../selection.js";
import { badge } from "../states.js";
import { historyOf } from "../widgets/events.js";
import { card, facts, heading, meter, pending } from "../widgets/parts.js";
import { taskEntry, taskTable } from "../widgets/task_table.js";
import { drainedBy, labelsOf, nodeEntry, statesOf } from "./nodes.js";

const TRAIL = [["Nodes", "#/nodes"]];

const jobsLink = (node) => h("a", { href: `#/jobs${query({ node })}` }, "Jobs that have run here");

export function nodeView({ id: name, params, cluster }) {
  const answer = use("node", { name }, { every: 1500 });
  const node = cluster.data?.nodes.find((each) => each.name === name);
  const title = `Node ${name}`;
  if (answer.data?.removed) return { title, body: removed(name, title, answer, params) };
  const [partitions, reservations] = [listOf("partitions"), listOf("reservations")];
  if (!node || !answer.data || !partitions || !reservations) {
    return { title, body: [heading(TRAIL, title), pending(answer)] };
  }
  const own = partitions.filter((each) => each.nodes.includes(name)).map((each) => each.name);
  const coming = reservations.filter((each) => covers(each, name));
  const selection = selectedRows("task", answer.data.tasks.map(taskEntry), { node: name });
  const resources = node.resources.map((each) => [
    each.name,
    meter(each.name, each.allocated, each.total),
  ]);
  const body = [
    heading(
      TRAIL,
      title,
      statesOf(node).map(badge),
      buttons(ON_NODES, subject("node", nodeEntry(node))),
    ),
    facts({
      CPUs: meter("CPUs", node.cpus_allocated, node.cpus),
      Memory: meter("Memory", node.memory_allocated, node.memory, size),
      GPUs: node.gpus > 0 && meter("GPUs", node.gpus_allocated, node.gpus),
      ...Object.fromEntries(resources),
      Partitions:
        partitions.length > 0 &&
        (own.length ? commas(own.map(partitionLink)) : "none, so it takes no work"),
      Labels: labelsOf(node).join(", "),
    }),
    node.note &&
      h("p.callout.held", h("strong", node.drained ? "Drained: " : "Note: "), [
        node.note,
        " ",
        h("span.quiet", drainedBy(node)),
      ]),
    reservationNotices(coming),
    card(
      "Tasks",
      jobsLink(name),
      selectionBar(ON_WORK, selection),
      taskTable(answer.data.tasks, selection, "Nothing is running here."),
    ),
    card("History", null, historyOf(name, answer, params.before)),
  ];
  return { title, body };
}

function removed(name, title, answer, { before }) {
  const event = answer.data.events.findLast(({ kind }) => kind === "node.removed");
  const how = event && ` by ${event.by} (${clock(event.at)})`;
  return [
    heading(TRAIL, title, badge("removed")),
    h("p.callout.canceled", "This node was removed from the cluster", how, "."),
    card("History", jobsLink(name), historyOf(name, answer, before)),
  ];
}
