// One task: the reason for its state, what it used, what it wrote, and what happened to it.

import { query } from "../api.js";
import { ON_WORK, buttons } from "../actions.js";
import { h } from "../dom.js";
import { clock, command, duration, elapsed, size } from "../format.js";
import { keep, use } from "../live.js";
import { outlinesOf, policyFacts } from "../policy.js";
import { explanation } from "../reasons.js";
import { here, toJob } from "../router.js";
import { subject } from "../selection.js";
import { STOPPED, badge } from "../states.js";
import { parseId } from "../step_tasks.js";
import { historyOf } from "../widgets/events.js";
import { Output } from "../widgets/output.js";
import {
  NOT_YET,
  card,
  chips,
  facts,
  heading,
  meter,
  nodeLink,
  pending,
} from "../widgets/parts.js";
import { taskEntry } from "../widgets/task_table.js";
import { usageCharts } from "../widgets/usage_chart.js";
import { suggestionsFor } from "./job.js";
import { asked } from "./step.js";

const HOOKS = ["node_setup", "node_cleanup"];

export function taskView({ id, params }) {
  const { job: jobId, step: stepName } = parseId(id);
  const isHook = HOOKS.includes(stepName);
  const about =
    jobId &&
    use("job", { id: jobId, step: isHook ? null : stepName }, { every: isHook ? 1000 : 10_000 });
  const job = about?.data;
  const answer = isHook ? hookRun(about, id) : use("task", { id });
  const task = answer.data;
  const trail = [
    ["Jobs", "#/jobs"],
    jobId && [`Job ${jobId} ${job?.name ?? ""}`, toJob(jobId)],
    stepName && !isHook && [stepName, toJob(jobId) + query({ step: stepName })],
  ].filter(Boolean);
  const title = `Task ${id}`;
  if (!task) return { title, body: [heading(trail, title), pending(answer)] };

  const attempt = chosenAttempt(task, params);
  const past = attempt && use("task", { id, attempt }, { every: 10_000 });
  const shown = past ? past.data && asAttempt(past.data) : task;
  const step = withOptions(
    job?.steps.find((each) => each.name === stepName),
    shown?.options,
  );
  const isPrivate = job?.steps.length === 0 && !isHook;
  const rules = isPrivate ? withOptions(outlinesOf(id)[0], shown?.options) : step;
  // Finding one task's events in a large job is costly, so they are polled slowly, and
  // fetched at once when `version` changes.
  const version = [task.state, task.attempt, task.started, task.stop?.at, task.hold?.at].join();
  const history = use(
    "history",
    { id: task.id, version },
    { every: 30_000, slot: `history ${id}` },
  );
  const canAct = !isHook && !past;
  const failed = Number(canAct && step && task.state === "failed");
  const notes = {
    slow: shown?.straggler && [shown.straggler],
    suggestions: suggestionsFor(id, failed),
  };
  const body = [
    heading(
      trail,
      past ? `${title}, attempt ${attempt}` : title,
      h(".badges", shown && badge(shown.state)),
      canAct && buttons(ON_WORK, subject("task", taskEntry(task))),
      past && h("a.aside", { href: here({ attempt: null }) }, `The task is now ${task.state}`),
    ),
    (task.attempt > 1 || past) && attemptChips(task, attempt),
    shown ? [factsOf(shown, rules), explanation(shown, notes)] : pending(past),
    h(
      ".columns",
      shown && outputCard(shown, step),
      h(
        "div",
        shown && !isHook && card("Resources", null, usage(shown, rules)),
        !isHook && !past && usageCharts(task, rules),
        card("History", null, historyOf(task.id, history, params.before)),
      ),
    ),
  ];
  return { title, body };
}

/** Says whether the task's state is surely that of its latest attempt, and has no later cause. */
function isAtAttempt({ state, started, ended, stop }) {
  if (!started || ["queued", "held"].includes(state)) return false;
  return !ended || !stop;
}

/** Returns the number of the attempt that the address names, if the task has moved on from it. */
function chosenAttempt(task, params) {
  const wanted = Number(params.attempt);
  const lastPast = (task.attempt ?? 0) - (isAtAttempt(task) ? 1 : 0);
  return !task.hook && Number.isInteger(wanted) && wanted >= 1 && wanted <= lastPast
    ? wanted
    : null;
}

/** An attempt that was stopped is named after the request or the preemption, as on the timeline. */
function asAttempt(past) {
  const state = past.cause === "preempted" ? past.cause : STOPPED[past.stop?.kind];
  return { ...past, state: state ?? past.state };
}

function attemptChips(task, current) {
  const choices = Array.from({ length: task.attempt }, (_, at) => ({
    value: String(at + 1),
    label: `Attempt ${at + 1}`,
  }));
  if (isAtAttempt(task)) choices.at(-1).value = "";
  else choices.push({ value: "", label: "Now" });
  return h(".attempts", chips("Attempt", "attempt", current && String(current), choices.reverse()));
}

function factsOf(task, step) {
  return facts({
    Item: task.item,
    ...policyFacts(step ? [step] : []),
    Node: nodeLink(task.node) || NOT_YET,
    Attempt: task.attempt ?? NOT_YET,
    Started: clock(task.started) ?? NOT_YET,
    Ended: clock(task.ended) ?? NOT_YET,
    "Exit code": task.exit_code ?? NOT_YET,
    Failures: task.failures || null,
    "Lost with a node": task.losses || null,
    "Failed launches": task.launch_failures || null,
  });
}

/** A task keeps the options that it started with, though its step has been updated since. */
function withOptions(step, options) {
  const entries = Object.entries({ ...step, ...options });
  return step && Object.fromEntries(entries.filter(([, value]) => value !== null));
}

/** A run of a hook has output and a history like a task's, but is listed only in its job. */
function hookRun({ data: job, error }, id) {
  const run = job?.hooks.find((each) => each.id === id);
  const missing = job && !run && { message: `there is no run ${id}` };
  return {
    data: run && { ...run, attempt: run.state === "skipped" ? null : 1 },
    error: missing || error,
  };
}

function outputCard(task, step) {
  const { id, attempt, stdout_file, stderr_file } = task;
  const isOver = !["running", "stopping"].includes(task.state);
  const pane = (stream, title, file, about = "Written to ") =>
    keep(`output ${id} ${attempt} ${stream}`, () => new Output(id, attempt, stream, isOver)).draw(
      isOver,
      title,
      file && [about, h("code", file)],
    );
  const panes = () =>
    stdout_file && stdout_file === stderr_file
      ? pane("stdout", "stdout and stderr", stdout_file, "Both streams share the file ")
      : [pane("stdout", "stdout", stdout_file), pane("stderr", "stderr", stderr_file)];
  return card(
    "Output",
    null,
    step && h("p.command", h("code", command(step.command)), h("span.quiet", asked(step))),
    attempt ? panes() : h("p.empty", "It has not started, so it has no output."),
  );
}

function usage(task, step) {
  const seconds = elapsed(task);
  if (seconds == null) return h("p.empty", "Nothing used yet.");
  const against = (label, used, limit, show) =>
    used == null
      ? h("span.quiet", task.ended ? "not measured" : "no current figure")
      : limit
        ? meter(label, used, limit, show)
        : show(used);
  const { cpu_time, peak_memory } = task.usage ?? task;
  const busy = task.usage?.cpus ?? (cpu_time == null || !seconds ? null : cpu_time / seconds);
  return h(
    ".usage",
    facts({
      "Run time": against("Run time against its limit", seconds, step?.time_limit, duration),
      "CPU time": against("CPU time", cpu_time, null, duration),
      "CPUs kept busy": against(
        "CPUs used against those asked for",
        busy,
        step && (step.cpus ?? 1),
        (n) => String(Number(n.toFixed(2))),
      ),
      "Memory now":
        !task.ended &&
        against("Memory in use against that asked for", task.usage?.memory, step?.memory, size),
      "Peak memory": against("Memory used against that asked for", peak_memory, step?.memory, size),
    }),
  );
}
