// Partitions, projects and advance reservations: how they are fetched, and put into words.

import { query } from "./api.js";
import { h } from "./dom.js";
import { counted, duration, minute, size, timeOfDay } from "./format.js";
import { use } from "./live.js";
import { mark } from "./states.js";

const NAMES_SHOWN = 6;
const NOTICES_SHOWN = 3;

/**
 * Returns the "partitions", "projects" or "reservations", or undefined until the first answer. A
 * scheduler that is too old to list them has none.
 */
export function listOf(kind) {
  const { data, error } = use(kind, {}, { every: 3000 });
  return data ?? (error && []);
}

export const covers = (reservation, node) => reservation.nodes?.includes(node) ?? true;

export const partitionLink = (name) =>
  h("a", { href: `#/nodes${query({ partition: name })}` }, name);
export const projectLink = (name) => h("a", { href: `#/usage${query({ project: name })}` }, name);

/** Puts commas between links, or other parts of a page. */
export const commas = (parts) => parts.map((part, at) => [at > 0 && ", ", part]);

/** Lists the first few names, and counts the rest. */
export function some(names) {
  const rest = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

/** Names the users and the projects that a partition or a reservation is for. */
export const admitted = ({ users, projects }) =>
  some([...(users ?? []), ...(projects ?? []).map((name) => `project ${name}`)]);

export function limitsInWords({ max_tasks, max_cpus, max_gpus, max_memory }) {
  const parts = [
    max_tasks != null && counted(max_tasks, "task"),
    max_cpus != null && counted(max_cpus, "CPU"),
    max_gpus != null && counted(max_gpus, "GPU"),
    max_memory != null && `${size(max_memory)} memory`,
  ];
  return parts.filter(Boolean).join(", ");
}

export const kindOf = (reservation) => (reservation.maintenance ? "maintenance" : "reserved");

/** Says when a reservation begins and ends, in local time. */
export function span({ begin, end }) {
  const isOneDay = new Date(begin).toDateString() === new Date(end).toDateString();
  return `${minute(begin)} to ${isOneDay ? timeOfDay(end).slice(0, 5) : minute(end)}`;
}

/** Says how long it is until a reservation begins, or once it has begun, until it ends. */
export function countdown({ active, begin, end }) {
  const seconds = (Date.parse(active ? end : begin) - Date.now()) / 1000;
  const left = duration(Math.max(Math.ceil(seconds / 60), 1) * 60);
  return active ? `ends in ${left}` : `begins in ${left}`;
}

/** A box that describes the first few of these reservations, or nothing if there are none. */
export function reservationNotices(reservations) {
  const rest = reservations.length - NOTICES_SHOWN;
  return (
    reservations.length > 0 &&
    h(
      "section.callout.queued.notices",
      { "aria-label": "Reservations" },
      reservations.slice(0, NOTICES_SHOWN).map(notice),
      rest > 0 && h("p", h("a", { href: "#/nodes" }, counted(rest, "later reservation"))),
    )
  );
}

function notice(reservation) {
  const { name, maintenance, nodes, note } = reservation;
  return h(
    "p",
    { key: name },
    mark(kindOf(reservation)),
    " ",
    h("strong", maintenance ? "Maintenance" : `Reserved for ${admitted(reservation)}`),
    ` (${name}) on ${nodes ? some(nodes) : "all nodes"}: `,
    `${span(reservation)}, ${countdown(reservation)}. `,
    note && h("span.quiet", note),
  );
}

/** Returns what anyone may know of the steps that an id names, for someone else's job. */
export const outlinesOf = (id) => use("outlines", { id }, { every: 30_000 }).data ?? [];

/** Returns the facts that say under which rules some steps run. Steps may differ in each. */
export function policyFacts(steps) {
  const each = (option, show) => {
    const names = [...new Set(steps.map((step) => step[option]).filter(Boolean))];
    return names.length > 0 && commas(names.map(show));
  };
  const preemptible = steps.filter((step) => step.preemptible).length;
  return {
    Partition: each("partition", partitionLink),
    Project: each("project", projectLink),
    Reservation: each("reservation", (name) => name),
    Preemptible: preemptible > 0 && (preemptible < steps.length ? "some steps" : "yes"),
  };
}
