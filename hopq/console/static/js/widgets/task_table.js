// Tasks as rows.

import { h } from "../dom.js";
import { clock, duration, elapsed, size } from "../format.js";
import { reason } from "../reasons.js";
import { toTask } from "../router.js";
import { badge } from "../states.js";
import { nodeLink } from "./parts.js";
import { clipped, table } from "./table.js";

export function taskTable(rows, selection, empty = "No tasks.") {
  const columns = [
    ["Task", (task) => h("a", { href: toTask(task.id) }, task.id)],
    rows.some((task) => task.item) && ["Item", (task) => clipped(task.item)],
    ["State", (task) => badge(task.state)],
    ["Node", (task) => nodeLink(task.node)],
    ["Attempt", (task) => task.attempt, "number wide"],
    ["Started", (task) => clock(task.started), "wide"],
    ["Run time", (task) => duration(elapsed(task)), "number"],
    ["Memory", (task) => size(task.peak_memory), "number wide"],
    ["Reason", (task) => clipped(reason(task)), "rest wide"],
  ];
  return table({ label: "Tasks", columns: columns.filter(Boolean), rows, selection, empty });
}
