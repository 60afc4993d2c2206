// What ran where, and when: a band for each node, and a bar for each attempt.

import { h } from "../dom.js";
import { clock, day, duration, elapsed, timeOfDay, words } from "../format.js";
import { keep, redraw, use } from "../live.js";
import { covers, kindOf, listOf, reservationNotices } from "../policy.js";
import { toTask } from "../router.js";
import { STOPPED, badge, mark } from "../states.js";
import { chips, filterBox, heading, nodeLink, paging, pending } from "../widgets/parts.js";
import { statesOf } from "./nodes.js";

const USUAL = 900;
const WINDOWS = [60, 300, USUAL, 3600, 6 * 3600, 86_400, 7 * 86_400];
const TICKS = [10, 30, 60, 180, 300, 600, 1800, 3600, 7200, 14_400, 43_200, 86_400, 172_800];
const LANE = 22;
const TALLEST_BAND = 264;
const KEYS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 };

const keyOf = ({ task, attempt }) => `${task} ${attempt}`;

function stateOf({ ended, cause, stop_kind }) {
  if (!ended) return "running";
  if (cause === "preempted") return cause;
  return STOPPED[stop_kind] ?? (!cause ? "finished" : cause === "canceled" ? cause : "failed");
}

export function timelineView({ params, cluster }) {
  const seconds = WINDOWS.includes(Number(params.last)) ? Number(params.last) : USUAL;
  const page = Math.max(Number.parseInt(params.page) || 1, 1);
  const every = seconds > 3600 ? 10_000 : 2000;
  const answer = use("timeline", { seconds, page, find: params.find }, { every });
  const choices = WINDOWS.map((each) => ({
    value: each === USUAL ? "" : String(each),
    label: duration(each),
  }));
  const reservations = listOf("reservations") ?? [];
  const preempted = answer.data?.attempts.some((each) => stateOf(each) === "preempted");
  const legend = [
    "running",
    "finished",
    "failed",
    "requeued",
    preempted && "preempted",
    "canceled",
  ];
  const body = [
    heading([], "Timeline"),
    h(
      "section.card",
      h(
        "header",
        chips("Period", "last", seconds === USUAL ? "" : String(seconds), choices),
        h(".legend", legend.filter(Boolean).map(badge)),
        h(".boxes", filterBox("Node name", "find", params.find, { page: null })),
      ),
      answer.data && cluster.data
        ? chart(answer.data, cluster.data.nodes, reservations, seconds, page)
        : pending(answer),
    ),
    answer.data && reservationNotices(reservations),
  ];
  return { title: "Timeline", body };
}

function chart(timeline, members, reservations, seconds, page) {
  const { attempts, nodes, cut_nodes, matching, rows, now } = timeline;
  const since = now - seconds * 1000;
  const along = (moment) => Math.min(Math.max((100 * (moment - since)) / (now - since), 0), 100);
  const pointer = keep("timeline pointer", () => ({}));
  const { links } = paging(page, matching, rows);
  const marks = ticks(since, now, seconds);
  const lines = marks.map((moment) => h(".tick", { style: { left: `${along(moment)}%` } }));
  const label = (moment) => {
    const text = seconds > 86_400 ? day(moment) : timeOfDay(moment).slice(0, seconds > 300 ? 5 : 8);
    return along(moment) < 97 && h("span", { style: { left: `${along(moment)}%` } }, text);
  };
  const shade = (reservation) =>
    h(".shade", {
      class: kindOf(reservation),
      title: `${kindOf(reservation)}: ${reservation.name}`,
      style: { left: `${along(Date.parse(reservation.begin))}%` },
    });
  const row = (name) => {
    const own = attempts.filter((each) => each.node === name);
    const member = members.find((node) => node.name === name);
    const title = member
      ? [mark(statesOf(member).at(-1)), nodeLink(name)]
      : [mark("removed"), h("span", nodeLink(name), " ", h("span.quiet", "(removed)"))];
    const ends = own.map(({ ended }) => (ended ? Date.parse(ended) : now));
    const style = { width: `${along(Math.min(now, ...ends))}%` };
    const unread = cut_nodes.includes(name) && h(".unread", { style });
    const reserved = reservations.filter((each) => each.active && covers(each, name)).map(shade);
    return h(
      ".band",
      { key: name },
      h(".node", title),
      band(name, own, along, [reserved, lines, unread], pointer),
    );
  };
  const pointed = attempts.find((each) => keyOf(each) === pointer.key);
  return [
    h(
      ".timeline",
      h(".band", { "aria-hidden": true }, h("div"), h(".axis", marks.map(label))),
      nodes.map(row),
    ),
    h(
      "p.note.pointed",
      pointed
        ? describe(pointed)
        : attempts.length
          ? "Point at a bar for its details. Arrow keys move between a node's bars."
          : "Nothing ran in this period.",
    ),
    cut_nodes.length > 0 &&
      h(
        "p.note",
        `Too much ran on ${cut_nodes.join(", ")} to draw it all. Attempts in the hatched part are left out.`,
      ),
    links,
  ];
}

/** The ticks of the time axis, at round local times. */
function ticks(since, now, seconds) {
  const step =
    1000 * (TICKS.find((each) => seconds / each <= (innerWidth < 700 ? 3 : 8)) ?? TICKS.at(-1));
  const zone = new Date(now).getTimezoneOffset() * 60_000;
  const first = Math.ceil((since - zone) / step) * step + zone;
  return Array.from({ length: Math.floor((now - first) / step) + 1 }, (_, at) => first + at * step);
}

function band(node, attempts, along, backdrop, pointer) {
  const laneEnds = [];
  const bars = attempts
    .map((attempt) => ({
      attempt,
      start: Date.parse(attempt.started),
      end: attempt.ended ? Date.parse(attempt.ended) : Infinity,
    }))
    .sort((a, b) => a.start - b.start);
  for (const bar of bars) {
    const free = laneEnds.findIndex((end) => end <= bar.start);
    bar.lane = free < 0 ? laneEnds.length : free;
    laneEnds[bar.lane] = bar.end;
  }
  const lanes = Math.max(laneEnds.length, 1);
  const pitch = Math.max(Math.min(LANE, Math.floor(TALLEST_BAND / lanes)), 3);
  // The Tab key stops once in each node's band, however many bars it has.
  const stop = bars.find(({ attempt }) => keyOf(attempt) === pointer.focused) ?? bars.at(-1);
  const link = (bar) => {
    const { attempt, start, end, lane } = bar;
    const [key, width] = [keyOf(attempt), along(end) - along(start)];
    const hasRoom =
      (width / 100) * 0.72 * Math.min(innerWidth, 1600) > 20 + 6.5 * attempt.task.length;
    const props = {
      key,
      href: `${toTask(attempt.task)}?attempt=${attempt.attempt}`,
      class: stateOf(attempt),
      tabindex: bar === stop ? 0 : -1,
      "aria-label": describe(attempt),
      onfocus: () => (Object.assign(pointer, { key, focused: key }), redraw()),
      onpointerenter: () => ((pointer.key = key), redraw()),
      style: {
        left: `${along(start)}%`,
        width: `${width}%`,
        top: `${lane * pitch}px`,
        height: `${pitch - (pitch > 8 ? 2 : 1)}px`,
      },
    };
    return h(
      "a.stretch",
      props,
      pitch === LANE && hasRoom && [mark(stateOf(attempt)), attempt.task],
    );
  };
  const props = {
    role: "group",
    "aria-label": `Tasks on ${node}`,
    style: { height: `${lanes * pitch}px` },
    onkeydown,
  };
  return h(".track", backdrop, h(".lanes", props, bars.map(link)));
}

function onkeydown(event) {
  if (!(event.key in KEYS) || event.altKey || event.metaKey) return;
  event.preventDefault();
  (KEYS[event.key] > 0 ? event.target.nextSibling : event.target.previousSibling)?.focus();
}

function describe(attempt) {
  const { task, node, started, cause } = attempt;
  const state = stateOf(attempt) === "failed" ? `failed (${words(cause)})` : stateOf(attempt);
  return `${task}, attempt ${attempt.attempt} on ${node}: ${state}, ${duration(elapsed(attempt))} from ${clock(started)}`;
}
