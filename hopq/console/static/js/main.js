// The frame around every view: navigation, who is signed in, and which parts are unreachable.

import { dismissReport, lastReport } from "./actions.js";
import { h, patch } from "./dom.js";
import { clock, number, sentence, visible } from "./format.js";
import { redraw, start, use } from "./live.js";
import { keepingPlace } from "./places.js";
import { refresh } from "./poll.js";
import { withCode } from "./reasons.js";
import { route } from "./router.js";
import { takeTokenFromAddress } from "./session.js";
import { mark } from "./states.js";
import { switchTheme, theme } from "./theme.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { nodeView } from "./views/node.js";
import { nodesView } from "./views/nodes.js";
import { signInView } from "./views/sign_in.js";
import { taskView } from "./views/task.js";
import { timelineView } from "./views/timeline.js";
import { usageView } from "./views/usage.js";

const VIEWS = new Map([
  ["jobs", jobsView],
  ["jobs/", jobView],
  ["tasks/", taskView],
  ["nodes", nodesView],
  ["nodes/", nodeView],
  ["timeline", timelineView],
  ["usage", usageView],
]);
const SECTIONS = ["jobs", "nodes", "timeline", "usage"];
const HALF_MOON = "M8 2a6 6 0 1 0 0 12A6 6 0 1 0 8 2v12M10 4v8M12 5v6";

const page = document.getElementById("page");
const focusMain = () => page.querySelector("main").focus({ preventScroll: true });

function draw() {
  const at = route();
  const cluster = use("cluster", {}, { every: 1500 });
  const view =
    cluster.error?.status === 401 ? signInView : VIEWS.get(at.section + (at.id ? "/" : ""));
  const { title, body } = (view ?? nowhere)({ ...at, cluster });
  const away = cluster.error?.status !== 401 && cluster.error;
  document.title = visible(`${away ? "(away) " : ""}${title} · hopq`);
  const parts = () => [
    h("button.skip", { onclick: focusMain }, "Skip to content"),
    topBar(at.section === "tasks" ? "jobs" : at.section, cluster),
    h(
      "main",
      { key: at.path, tabindex: -1, "aria-label": title, class: away ? "stale" : null },
      body,
    ),
    // These come and go. Below the view, they move nothing in it.
    h(".dock", lastReport(), h(".away", { role: "alert" }, away && banner(away, cluster.at))),
  ];
  if (keepingPlace(page, () => patch(page, parts()))) {
    dismissReport();
    focusMain();
  }
}

function topBar(current, { data, error }) {
  const link = (name) =>
    h("a", { href: `#/${name}`, "aria-current": name === current ? "page" : null }, sentence(name));
  const other = `Switch to the ${theme() === "dark" ? "light" : "dark"} theme`;
  return h(
    "header.top",
    h("a.brand", { href: "#/jobs" }, h("img", { src: "icon.svg", alt: "" }), h("span", "hopq")),
    h("nav", { "aria-label": "Views" }, SECTIONS.map(link)),
    data && !error && health(data.nodes),
    data && h("span.user", { title: "The console acts with this user's rights" }, data.user),
    h(
      "button.icon",
      { onclick: switchTheme, "aria-label": other, title: other },
      h("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: HALF_MOON })),
    ),
  );
}

function health(nodes) {
  const ready = nodes.filter((node) => node.state === "up" && !node.drained).length;
  const look = !ready ? "down" : ready < nodes.length ? "drained" : "up";
  const text = `${number(ready)} of ${number(nodes.length)} nodes ready`;
  return h("a.health", { href: "#/nodes" }, mark(look), text);
}

function banner({ away, message }, lastSeen) {
  const isOurs = away === "console";
  return h(
    "p",
    h("strong", isOurs ? "The console's server is away. " : away ? "The cluster is away: " : ""),
    withCode(isOurs ? "Is `hopq console` still running? " : `${message}. `),
    lastSeen && `This page is as it was at ${clock(lastSeen)}. `,
    "Trying again…",
  );
}

function nowhere() {
  const body = [h("h1", "No such page"), h("p", h("a", { href: "#/jobs" }, "See the jobs"))];
  return { title: "No such page", body };
}

addEventListener("hashchange", async () => {
  if (location.hash.startsWith("#token=")) await takeTokenFromAddress().then(refresh);
  document.querySelector("dialog")?.close();
  redraw();
});
addEventListener("storage", refresh); // another tab has signed in
addEventListener("resize", redraw);
addEventListener("keydown", (event) => {
  const search = page.querySelector("input[type=search]");
  if (event.target.closest("dialog")) return;
  if (event.key === "Escape") dismissReport();
  if (event.key === "/" && search && event.target.tagName !== "INPUT") {
    event.preventDefault();
    search.focus();
  }
});

await takeTokenFromAddress();
start(draw);
