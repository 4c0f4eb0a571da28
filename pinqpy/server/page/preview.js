// What the query in the form would cost, and how accurate it would be. Asking is free.
import { $, button, html, show } from "./dom.js";
import { lacking, request, setSpending, withRemedies } from "./editor.js";
import { amount, roundDown, short } from "./format.js";
import { ask } from "./server.js";

const TYPING_PAUSE = 300;
const SPENT = "Your budget is spent. The answers in the history stay free to open.";
const PERIOD_SPENT = "A period that this query reads is spent. Filter it to periods that have some left, as listed below.";
let [timer, edits, asking] = [0, 0, Promise.resolve()];

// Shows `content` in place of a preview.
export function instead(...content) {
  clearTimeout(timer);
  edits++;
  show($("preview"), content).ariaBusy = false;
}

export function preview() {
  if (lacking()) return instead(html("p", {}, lacking()));
  const mine = ++edits;
  $("preview").ariaBusy = true;
  const explain = async () => {
    if (mine !== edits) return;
    const content = await ask("explain", request()).then(forecast, refusal);
    if (mine === edits) instead(content);
  };
  clearTimeout(timer);
  timer = setTimeout(() => (asking = asking.then(explain)), TYPING_PAUSE); // one at a time, so that none pile up
}

const margin = (size) => (size >= 10 ? Math.round(size).toLocaleString("en-US") : short(Number(Number(size).toPrecision(2))));

function forecast({ cost, remaining, steps, seconds }) {
  const currency = cost.rho ? "rho" : "epsilon";
  const over = (name) => cost[name] > remaining[name] * (1 + 1e-9);
  const left = roundDown(remaining[currency]);
  const margins = steps.flatMap((step) => step.margins);
  const chip = ({ name, size, given }) => html("span", { class: "chip" }, html("b", {}, Number.isFinite(size) ? `${name} ± ${margin(size)}` : `${name}:`), given && ` ${given}`);
  return [
    html("p", {},
      `Would cost ${amount(cost)}`, seconds && `, and take ${short(seconds)} s`, ".",
      margins.length > 0 && [" 95% margins: ", margins.map(chip)]),
    (over(currency) || over("delta")) && html("p", { class: "warning" },
      left ? "That is more than remains. " : $("periods").hidden ? SPENT : PERIOD_SPENT,
      left > 0 && over(currency) && button(`Spend the remaining ${short(left)}`, () => setSpending(left), "link")),
  ];
}

export function refusal({ message, status }) {
  const curly = status === 400 && /[‘’“”]/.test($("sql").value);
  return [
    html("p", { class: "error" }, withRemedies(message)),
    curly && html("p", {}, `The query has curly quotes. SQL needs straight ones: ' around text, and " around names.`),
  ];
}
