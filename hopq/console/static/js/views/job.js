// One job: how far it has come, why it waits, its workflow, and its tasks.

import { ON_WORK, buttons } from "../actions.js";
import { h } from "../dom.js";
import { clock, duration, elapsed } from "../format.js";
import { keep, use } from "../live.js";
import { outlinesOf, policyFacts } from "../policy.js";
import { explanation } from "../reasons.js";
import { here, toJob, toTask } from "../router.js";
import { subject } from "../selection.js";
import { badge, hasEnded, progress } from "../states.js";
import { historyOf } from "../widgets/events.js";
import { Graph } from "../widgets/graph.js";
import { upstreamOf } from "../widgets/graph_layout.js";
import { NOT_YET, card, facts, heading, nodeLink, pending } from "../widgets/parts.js";
import { clipped, table } from "../widgets/table.js";
import { taskTable } from "../widgets/task_table.js";
import { jobBadges, jobEntry } from "./jobs.js";
import { stepCard } from "./step.js";
import { stepsCard } from "./steps.js";

const TRAIL = [["Jobs", "#/jobs"]];
const HOOK_COLUMNS = [
  ["Run", (hook) => h("a", { href: toTask(hook.id) }, hook.id)],
  ["State", (hook) => badge(hook.state)],
  ["Node", (hook) => nodeLink(hook.node)],
  ["Message", (hook) => clipped(hook.message), "rest"],
];

export function jobView({ id, params }) {
  const pace = keep(`pace of ${id}`, () => ({ every: 1000 }));
  const answer = use("job", { id }, pace);
  const job = answer.data;
  if (!job) return { title: `Job ${id}`, body: [heading(TRAIL, `Job ${id}`), pending(answer)] };
  pace.every = hasEnded(job.state) ? 3000 : 1000;
  const slow = job.counts.running > 0 && use("progress", { id }, { every: 2000 }).data?.stragglers;
  const suggestions = job.steps.length ? suggestionsFor(id, job.counts.failed) : [];
  const parents = upstreamOf(job).map(({ name }, at) => [
    at > 0 && ", ",
    h("a", { href: toJob(name) }, `job ${name}`),
  ]);
  const body = [
    heading(
      TRAIL,
      [h("span.quiet", `Job ${job.id}`), " ", job.name],
      h(".badges", jobBadges(job)),
      buttons(ON_WORK, subject("job", jobEntry(job))),
    ),
    facts({
      Owner: job.owner,
      ...policyFacts(job.steps.length ? job.steps : outlinesOf(id)),
      Submitted: clock(job.submitted),
      "Not before": clock(job.begin),
      Started: clock(job.started) ?? NOT_YET,
      Ended: clock(job.ended) ?? NOT_YET,
      "Run time": duration(elapsed(job)) ?? NOT_YET,
      "Waits for": parents.length > 0 && parents,
      "Tasks ended": progress(job.counts),
    }),
    // The notes have room reserved, so that the tasks do not move as notes come and go.
    h(".reserved", explanation(job, { slow, suggestions })),
    work(job, params, pace),
    job.hooks.length > 0 &&
      card(
        "Node set-up and clean-up",
        null,
        table({ label: "Hooks", columns: HOOK_COLUMNS, rows: job.hooks }),
      ),
    historyCard(job, params),
  ];
  return { title: `${job.id} ${job.name}`, body };
}

/** Returns the ways to give more to tasks that ran out of memory or time, once some have failed. */
export function suggestionsFor(id, failed) {
  return failed > 0 ? use("suggestions", { id }, { every: 10_000 }).data : [];
}

function work(job, params, pace) {
  if (!job.steps.length) return someoneElses(job);
  if (job.steps.length === 1) return stepCard(job, job.steps[0], params, pace);
  const graph = keep(`graph of ${job.id}`, () => new Graph(job.steps));
  const step = job.steps.find((each) => each.name === params.step);
  return [
    card("Workflow", graph.legend(), graph.draw(job.step_counts, params)),
    step && stepCard(job, step, params, pace),
    !step && stepsCard(job, params, params.group && graph.groupOf(params.group)),
  ];
}

function someoneElses({ id, owner }) {
  const answer = use("tasks", { id }, { every: 3000 });
  const note = `This job is ${owner}'s, so its steps and output are private. Its first tasks are:`;
  return card(
    "Tasks",
    null,
    h("p.note", note),
    answer.data ? taskTable(answer.data) : pending(answer),
  );
}

/** The job's history. It starts closed, because a large job has a long one. */
function historyCard({ id, state }, { history: isOpen, before }) {
  const href = here({ history: isOpen ? null : "open", before: null });
  const newest = () =>
    use("history", { id, version: state }, { every: 3000, slot: `history ${id}` });
  return card(
    "History",
    h("a", { href }, isOpen ? "Hide history" : "Show history"),
    isOpen && historyOf(id, newest(), before),
  );
}
