// Shown until the browser has the console's token.

import { h } from "../dom.js";
import { keep, redraw } from "../live.js";
import { refresh } from "../poll.js";
import { signIn } from "../session.js";

export function signInView() {
  const attempt = keep("signing in", () => ({ failed: false }));
  async function onsubmit(event) {
    event.preventDefault();
    attempt.failed = !(await signIn(new FormData(event.target).get("token")));
    refresh();
    redraw();
  }
  const body = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p",
      "Open the link that ",
      h("code", "hopq console"),
      " printed when it last started, or paste it here.",
    ),
    h(
      "label.field",
      "Link or token",
      h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
    ),
    h("p", { role: "alert" }, attempt.failed && "That is not this console's token."),
    h("button.primary", "Sign in"),
  );
  return { title: "Sign in", body };
}
