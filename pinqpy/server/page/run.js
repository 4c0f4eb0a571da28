// Paying for a query. Its request keeps one key until the analyst changes it or asks for new noise. So no second click,
// held key, lost reply or reload pays again: each gets the first reply.
import { markIfOther, showAnswer, showFailure, showRunning } from "./answer.js";
import { $, button, html } from "./dom.js";
import { request } from "./editor.js";
import { instead, preview } from "./preview.js";
import { load, save } from "./saved.js";
import { ask, newKey } from "./server.js";

let last = load("last"); // { body, key, state }, and the state is "running", "paid", or "open" if it may be unpaid
let running = false;
let answered = null; // { key, answer }

function note(state) {
  save("last", (last = state && { ...last, state }));
  update();
}

// Brings the button and the preview up to date with the form.
export function update() {
  const paid = last?.state === "paid" && last.body === request();
  $("run").textContent = running ? "Running…" : paid ? "Show answer" : "Run";
  $("run").ariaDisabled = running; // `disabled` would lose the focus
  markIfOther();
  const again = () => {
    note(null);
    $("run").focus();
  };
  if (running) instead();
  else if (paid) instead(html("p", {}, "You have paid for this query. ", button("Ask it anew, and pay again", again, "link")));
  else preview();
}

async function send() {
  const { body, key, state } = last;
  running = true;
  showRunning(body);
  note(state === "paid" ? state : "running");
  let paid = true;
  try {
    answered = { key, answer: { ...(await ask("sql", body, key)), body } };
    showAnswer(answered.answer);
  } catch (failure) {
    paid = state === "paid" || failure.status === 422;
    showFailure(body, failure);
  }
  running = false;
  note(paid ? "paid" : "open");
  dispatchEvent(new Event("ran"));
}

export function run() {
  if (running) return;
  if (last?.body !== request()) last = { body: request(), key: newKey() };
  if (answered?.key === last.key) showAnswer(answered.answer);
  else send();
}

// After a reload. With another token the key may be unknown to the server, so then only the analyst sends it again.
export function resume(sameToken) {
  if (last && !sameToken) note("open");
  else if (last && last.state !== "open" && !running) send();
  else update();
}
