// Light or dark: as the system is, until the user chooses.

import { redraw } from "./live.js";
import { recall, remember } from "./session.js";

const KEY = "hopq.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
let chosen = recall(KEY);

export const theme = () => chosen ?? (system.matches ? "dark" : "light");

export function switchTheme() {
  chosen = theme() === "dark" ? "light" : "dark";
  remember(KEY, chosen);
  apply();
}

/** A colour of the style sheet's, for a canvas. */
export function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function apply() {
  document.documentElement.dataset.theme = theme();
  redraw();
}

system.addEventListener("change", apply);
apply();
