// The nodes with their load and notes, their partitions and reservations, and who is using them.

import { ON_NODES, selectionBar } from "../actions.js";
import { query } from "../api.js";
import { h } from "../dom.js";
import { clock, counted, duration, number, sentence, size } from "../format.js";
import { use } from "../live.js";
import { covers, kindOf, listOf } from "../policy.js";
import { here } from "../router.js";
import { selectedRows } from "../selection.js";
import { badge } from "../states.js";
import {
  card,
  chips,
  filterBox,
  heading,
  meter,
  nodeLink,
  paging,
  pending,
} from "../widgets/parts.js";
import { partitionsCard, projectsCard, reservationsCard } from "../widgets/policy_cards.js";
import { clipped, table } from "../widgets/table.js";

const ROWS = 100;
const SHARE_COLUMNS = [
  ["User", ({ user }) => h("a", { href: `#/jobs${query({ user })}` }, user)],
  ["Running", (share) => number(share.running), "number"],
  ["In line", (share) => number(share.waiting), "number"],
  ["CPUs", (share) => number(share.cpus), "number"],
  ["GPUs", (share) => number(share.gpus), "number wide"],
  ["Recent CPU time", (share) => duration(share.usage), "number wide"],
  ["Weight", (share) => share.weight, "number wide"],
];
const RESOURCE_COLUMNS = [
  ["Resource", (resource) => resource.name],
  ["In use", ({ name, allocated, total }) => meter(name, allocated, total), "rest"],
];

export const statesOf = (node) =>
  [node.state, node.rebooting ? "rebooting" : node.drained && "drained"].filter(Boolean);
export const nodeEntry = (node) => ({
  id: node.name,
  name: node.running > 0 && `with ${counted(node.running, "task")}`,
  states: Object.fromEntries(statesOf(node).map((state) => [state, 1])),
});
export const labelsOf = (node) => Object.entries(node.labels).map((pair) => pair.join("="));
export const drainedBy = (node) =>
  node.drained_by && `(${node.drained_by}, ${clock(node.drained_at)})`;

export function nodesView({ params, cluster }) {
  const { users = [], resources = [] } = use("shares", {}, { every: 2000 }).data ?? {};
  const [partitions, reservations] = [listOf("partitions"), listOf("reservations")];
  const projects = listOf("projects") ?? [];
  // The nodes wait for the cards above them, or they would move as those arrive.
  if (!cluster.data || !partitions || !reservations) {
    return { title: "Nodes", body: [heading([], "Nodes"), pending(cluster)] };
  }
  const body = [
    heading([], "Nodes"),
    reservationsCard(reservations),
    partitionsCard(partitions),
    nodesCard(cluster.data.nodes, partitions, reservations, params),
    resources.length > 0 &&
      card(
        "Shared resources",
        null,
        table({
          label: "Shared resources",
          columns: RESOURCE_COLUMNS,
          rows: resources,
          id: (row) => row.name,
        }),
      ),
    projectsCard(projects),
    users.length > 0 &&
      card(
        "Users",
        null,
        table({ label: "Users", columns: SHARE_COLUMNS, rows: users, id: (row) => row.user }),
      ),
  ];
  return { title: "Nodes", body };
}

function nodesCard(nodes, partitions, reservations, { state, find = "", partition, page }) {
  const members = new Map(partitions.map((each) => [each.name, new Set(each.nodes)]));
  const partitionsOf = (node) => [...members.keys()].filter((it) => members.get(it).has(node.name));
  const inForce = reservations.filter((each) => each.active);
  const reservedAs = (node) => new Set(inForce.filter((it) => covers(it, node.name)).map(kindOf));
  const text = (node) => [node.name, node.note, ...labelsOf(node)].join("\n").toLowerCase();
  const found = nodes
    .filter((node) => !partition || members.get(partition)?.has(node.name))
    .filter((node) => text(node).includes(find.toLowerCase()));
  const having = (wanted) => found.filter((node) => !wanted || statesOf(node).includes(wanted));
  const choices = ["", "up", "suspect", "down", "drained", "rebooting"]
    .map((value) => ({
      value,
      state: value,
      label: sentence(value || "all"),
      count: having(value).length,
    }))
    .filter((choice) => choice.count || !choice.value || choice.value === state);
  const shown = having(state);
  const { skip, links } = paging(page, shown.length, ROWS);
  const rows = shown.slice(skip, skip + ROWS);
  const selection = selectedRows("node", rows.map(nodeEntry));
  const columns = [
    ["Node", (node) => nodeLink(node.name)],
    ["State", (node) => h(".badges", [...statesOf(node), ...reservedAs(node)].map(badge))],
    ["Tasks", (node) => number(node.running), "number wide"],
    ["CPUs", (node) => meter("CPUs", node.cpus_allocated, node.cpus), "roomy"],
    ["Memory", (node) => meter("Memory", node.memory_allocated, node.memory, size), "wide"],
    nodes.some((node) => node.gpus) && [
      "GPUs",
      (node) => node.gpus > 0 && meter("GPUs", node.gpus_allocated, node.gpus),
      "wide",
    ],
    partitions.length > 0 && [
      "Partitions",
      (node) => clipped(partitionsOf(node).join(", ")),
      "wide",
    ],
    nodes.some((node) => labelsOf(node).length) && [
      "Labels",
      (node) => clipped(labelsOf(node).join(", ")),
      "wide",
    ],
    ["Note", (node) => node.note && [node.note, " ", h("span.quiet", drainedBy(node))], "prose"],
  ].filter(Boolean);
  const empty = nodes.length ? "No node matches." : "No node has joined yet.";
  return h(
    "section.card",
    h(
      "header",
      chips("State", "state", state, choices, { page: null }),
      partition &&
        h(
          "p",
          `Only partition ${partition}. `,
          h("a", { href: here({ partition: null, page: null }) }, "Show all nodes"),
        ),
      h(".boxes", filterBox("Name, label or note", "find", find, { page: null })),
    ),
    selectionBar(ON_NODES, selection),
    table({
      label: "Nodes",
      columns,
      rows,
      id: (node) => node.name,
      selection,
      empty,
    }),
    links,
  );
}
