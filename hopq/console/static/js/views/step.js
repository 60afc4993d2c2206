// One step's tasks, as a grid and as rows, which share one selection.
// The grid comes from run lengths, and only the rows on the page are fetched, so size costs little.

import { ON_WORK, selectionBar } from "../actions.js";
import { h } from "../dom.js";
import { command, counted, duration, number, sentence, size } from "../format.js";
import { keep, redraw, use } from "../live.js";
import { here } from "../router.js";
import * as spans from "../spans.js";
import { STATES } from "../states.js";
import { StepTasks, spansByState } from "../step_tasks.js";
import { Grid } from "../widgets/grid.js";
import { card, chips, paging, pending } from "../widgets/parts.js";
import { taskTable } from "../widgets/task_table.js";

const ROWS = 50;
const WORTH_ZOOMING = 1_000;

export function stepCard(job, step, params, pace) {
  const key = `${job.id}_${step.name}`;
  const tasks = keep(`tasks of ${key}`, () => new StepTasks(job.id, step));
  const grid = keep(`grid of ${key}`, () => new Grid(tasks));
  const ranges = use("ranges", { id: tasks.whole }, pace);
  const title = step.name ? `Step ${step.name}` : "Tasks";
  if (!ranges.data) return card(title, null, pending(ranges));

  const byState = spansByState(ranges.data);
  const state = STATES.includes(params.state) ? params.state : null;
  const range = zoomed(params.zoom, tasks.size);
  const inState = (wanted) => (wanted ? spans.intersection(byState[wanted], [range]) : [range]);
  const listed = inState(state);
  const { skip, links } = paging(params.page, spans.count(listed), ROWS);
  const onPage = spans.slice(listed, skip, ROWS);
  const rows = onPage.length
    ? use("tasks", { id: tasks.selector(onPage) }, { ...pace, slot: `rows of ${key}` })
    : { data: [] };
  const selection = selectionIn(grid, tasks);
  const choices = ["", ...STATES]
    .map((value) => ({
      value,
      state: value,
      label: sentence(value || "all"),
      count: spans.count(inState(value)),
    }))
    .filter((choice) => choice.count || choice.value === state);
  const selectAll = () => (grid.choose(listed), redraw());

  return card(
    title,
    tasks.size > 1 && chips("State", "state", state, choices, { page: null }),
    h("p.command", h("code", command(step.command)), h("span.quiet", asked(step))),
    tasks.size > 1 && grid.draw(byState, range, state),
    selectionBar(
      ON_WORK,
      selection,
      tasks.size > 1 &&
        h(
          "button.link",
          { onclick: selectAll },
          `Select all ${number(spans.count(listed))}${state ? ` ${state}` : ""}`,
        ),
      zoomLinks(grid.chosen, range, tasks.size),
    ),
    rows.data ? taskTable(rows.data, selection, `No task is ${state}.`) : pending(rows),
    links,
  );
}

function selectionIn(grid, tasks) {
  const placesOf = (ids) =>
    spans.union(
      [],
      ids.map((id) => [tasks.place(id), tasks.place(id) + 1]),
    );
  return {
    noun: "task",
    count: spans.count(grid.chosen),
    ids: () => tasks.ids(grid.chosen),
    has: (id) => spans.has(grid.chosen, tasks.place(id)),
    set: (ids, on) => grid.choose((on ? spans.union : spans.without)(grid.chosen, placesOf(ids))),
    clear: () => grid.choose([]),
  };
}

function zoomed(text = "", size) {
  const [start, stop] = text.split("-").map((part) => Number.parseInt(part));
  return start >= 0 && start < stop && stop <= size ? [start, stop] : [0, size];
}

function zoomLinks(chosen, [start, stop], size) {
  const link = (text, zoom) => h("a", { href: here({ zoom, page: null }) }, text);
  const extent = chosen.length > 0 && `${chosen[0][0]}-${chosen.at(-1)[1]}`;
  return [
    size > WORTH_ZOOMING &&
      extent &&
      extent !== `${start}-${stop}` &&
      link("Zoom to selection", extent),
    stop - start < size && link("Zoom out", null),
  ];
}

export function asked({ cpus, memory, gpus, time_limit, resource = {}, array, retries, priority }) {
  const throttle = array?.split("%")[1];
  const parts = [
    counted(cpus ?? 1, "CPU"),
    memory && `${size(memory)} memory`,
    gpus && counted(gpus, "GPU"),
    ...Object.entries(resource).map(([name, count]) => `${count} ${name}`),
    time_limit && `${duration(time_limit)} limit`,
    throttle && `${throttle} at once`,
    retries && `retries: ${retries}`,
    priority && `priority ${priority}`,
  ];
  return parts.filter(Boolean).join(" · ");
}
