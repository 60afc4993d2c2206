// A history: what happened, when, and by whom.

import { h } from "../dom.js";
import { clock, number, words } from "../format.js";
import { pending } from "./parts.js";
import { table } from "./table.js";

export function eventTable(events, subject) {
  const what = ({ kind, subject: about }) => {
    const [noun, change] = kind.split(".");
    const name = about.length > 40 ? `${about.slice(0, 40)}…` : about;
    return about === String(subject) ? words(change) : `${noun} ${name} ${words(change)}`;
  };
  const details = ({ attempt, node, by, cause, message }) => {
    const where = node && node !== subject && `on ${node}`;
    const why = cause && !message?.startsWith(words(cause)) && words(cause);
    const parts = [attempt && `attempt ${attempt}`, where, by && `by ${by}`, why];
    return [parts.filter(Boolean).join(", "), message].filter(Boolean).join(": ");
  };
  const columns = [
    ["Time", (event) => clock(event.at)],
    ["Event", what],
    ["Details", details, "prose"],
  ];
  const id = (event) => event.seq;
  return table({ label: "History", columns, rows: events, id, empty: "Nothing has happened yet." });
}

export function historyOf(subject, answer) {
  if (!answer.data) return pending(answer);
  const { events, more } = answer.data;
  const rest = [
    `These are the first ${number(events.length)}. `,
    h("code", `hopq history ${subject}`),
    " prints all.",
  ];
  return [eventTable(events, subject), more && h("p.note", rest)];
}
