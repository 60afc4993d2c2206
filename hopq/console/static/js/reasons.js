// Explains the state of a job or a task, and what would help.

import { h } from "./dom.js";
import { clock, counted, duration, minute, sentence, words } from "./format.js";
import { toTask } from "./router.js";
import { STOPPED, hasEnded, inWords } from "./states.js";

const OTHER_STRAGGLERS = 3;
const STUCK = ["impossible", "dependency_failed", "nodes_unavailable", "held"];

/** Says who stopped the work. The verb is left out if it equals `told`, the title's word. */
function stopped({ kind, by, force, message }, told) {
  const how = [STOPPED[kind] !== told && STOPPED[kind], force && "by force", `by ${by}`];
  return `${how.filter(Boolean).join(" ")}${message ? `: ${message}` : ""}`;
}

function ending({ cause, exit_code, signal, error, stop }, told) {
  if (cause === "exit_code") return `exit code ${exit_code}`;
  if (cause === "signal") return `killed by signal ${signal}`;
  if (stop?.preempted_for) {
    return `${told === "preempted" ? "stopped" : "preempted"} ${stop.message}`;
  }
  if (stop && (!cause || cause === "canceled")) return stopped(stop, told);
  return cause && `${words(cause)}${error ? `: ${error}` : ""}`;
}

const slowness = ({ run_time, typical }) =>
  `has run ${duration(run_time)}, and its siblings took about ${duration(typical)}`;

const holding = ({ kind, by, message }) =>
  `${kind} hold${by ? ` by ${by}` : ""}${message ? `: ${message}` : ""}`;

/** Returns a hold that the reason for waiting does not already give. */
const otherHold = ({ hold, state, waiting }) =>
  !hasEnded(state) && waiting?.reason !== "held" && hold;

/** The explanation in one line, for a table. */
export function reason(subject) {
  const { waiting, straggler, counts } = subject;
  const failures = counts?.failed > 0 && `${counted(counts.failed, "task")} failed`;
  const slow = straggler && `straggler: ${slowness(straggler)}`;
  const why = waiting?.detail || slow || ending(subject) || failures;
  const hold = otherHold(subject);
  return [hold && holding(hold), why].filter(Boolean).join("; ");
}

/** The full explanation. `slow` lists stragglers, and `suggestions` is further advice. */
export function explanation(subject, { slow, suggestions } = {}) {
  const { waiting, remedy } = subject;
  const { look, title, text } = summary(subject);
  const hold = otherHold(subject);
  // The remedy for a running job with a hold only describes the hold, which has its own line.
  const isPending = hold && subject.state === "running" && !waiting;
  const advice = [!isPending && remedy, ...(suggestions ?? [])].filter(Boolean);
  const lifting = `. It takes effect if a task is queued again; \`hopq release ${subject.id}\` lifts it.`;
  const line = (label, ...rest) => h("p", h("strong", `${label}: `), rest);
  const props = { class: hold || slow?.length ? "held" : look, role: "note", tabindex: 0 };
  return h(
    ".callout",
    props,
    text ? line(title, text) : h("p", h("strong", title)),
    waiting?.rule && line("Rule", h("code", waiting.rule)),
    waiting?.start && line("Forecast start", forecast(waiting.start)),
    advice.map((each) => line("What would help", withCode(each))),
    hold &&
      line("On hold", `${holding(hold)} (since ${clock(hold.at)})`, isPending && withCode(lifting)),
    slow?.length > 0 && line(slow.length > 1 ? "Stragglers" : "Straggler", stragglers(slow)),
    waiting?.exclusions?.length > 0 && h("ul", waiting.exclusions.map(exclusion)),
  );
}

function summary(subject) {
  const { state, waiting, hold, stop, counts, node } = subject;
  if (waiting?.reason === "held") {
    const since = hold && ` (since ${clock(hold.at)})`;
    return { look: "held", title: "Held", text: [waiting.detail, since] };
  }
  if (waiting) {
    const look = STUCK.includes(waiting.reason) ? "held" : "queued";
    // A task on a suspect node has a reason too, though it is not in the queue.
    const doing = counts || state === "queued" ? "Waiting" : sentence(state);
    return { look, title: `${doing} (${words(waiting.reason)})`, text: waiting.detail };
  }
  const why = (hasEnded(state) || stop) && ending(subject, state);
  const plainly = counts ? inWords(counts) : node && `on ${node}`;
  const text = why ? [why, stop && ` (${clock(stop.at)})`] : plainly;
  return { look: state, title: sentence(state), text };
}

function forecast(start) {
  const minutes = Math.round((Date.parse(start) - Date.now()) / 60_000);
  return `${minute(start)}${minutes > 0 ? `, in about ${duration(60 * minutes)}` : ""}`;
}

function stragglers([worst, ...others]) {
  const link = ({ id }) => h("a", { key: id, href: toTask(id) }, id);
  const also = others
    .slice(0, OTHER_STRAGGLERS)
    .map((each, at) => [at ? ", " : " Also slow: ", link(each)]);
  const more = others.length > OTHER_STRAGGLERS && " and more";
  return [link(worst), ` on ${worst.node} ${slowness(worst)}.`, also, more];
}

function exclusion({ count, why, nodes }) {
  return h(
    "li",
    `${counted(count, "node")} ${why}: ${nodes.join(", ")}${count > nodes.length ? ", …" : ""}`,
  );
}

/** Shows text between backticks as code. The scheduler marks commands in that way. */
export function withCode(text) {
  return text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));
}
