// Tasks as rows.

import { h } from "../dom.js";
import { clock, duration, elapsed, size } from "../format.js";
import { reason } from "../reasons.js";
import { toTask } from "../router.js";
import { badge } from "../states.js";
import { nodeLink } from "./parts.js";
import { clipped, table } from "./table.js";

export const taskEntry = ({ id, item, state }) => ({ id, name: item, states: { [state]: 1 } });

export function taskTable(rows, selection, empty = "No tasks.") {
  const columns = [
    ["Task", (task) => h("a", { href: toTask(task.id) }, task.id)],
    rows.some((task) => task.item) && ["Item", (task) => clipped(task.item), "spare"],
    ["State", (task) => badge(task.state)],
    ["Node", (task) => nodeLink(task.node)],
    ["Attempt", (task) => task.attempt, "number wide"],
    ["Started", (task) => clock(task.started), "wide"],
    ["Run time", (task) => duration(elapsed(task)), "number spare"],
    ["CPU time", (task) => duration((task.usage ?? task).cpu_time), "number wide"],
    ["Memory", (task) => size(task.usage?.memory ?? task.peak_memory), "number wide"],
    ["Reason", (task) => clipped(reason(task)), "rest reason"],
  ];
  return table({ label: "Tasks", columns: columns.filter(Boolean), rows, selection, empty });
}
