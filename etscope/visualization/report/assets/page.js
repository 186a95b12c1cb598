// Put the views together.

import { comparisonView } from "./comparison.js";
import { data, el, failure, hasSeveralClocks, listen, onClock, showMethod, state } from "./core.js";
import { showDetails } from "./details.js";
import { graphView } from "./graph.js";
import { memoryView } from "./memory.js";
import { numericsView } from "./numerics.js";
import { select } from "./selection.js";
import { icicleView, timelineView } from "./spans.js";
import { findingsView, summaryView } from "./summary.js";
import { layersView } from "./table.js";

const VIEWS = [
  ["summary", "Summary", summaryView],
  ["findings", "Findings", findingsView],
  data.diff && ["comparison", "Comparison", comparisonView],
  ["layers", "Layers", layersView],
  ["modules", "Modules", icicleView],
  ["timeline", "Timeline", timelineView],
  data.graph && ["graph", "Graph", graphView],
  data.memory && ["memory", "Memory", memoryView],
  data.numerics && ["numerics", "Numerics", numericsView],
].filter(Boolean);

const ON_ONE_CLOCK = new Set(["comparison", "layers", "modules", "timeline", "graph"]);
const [methodPicker, clockPicker] = ["method", "clock"].map((id) => document.getElementById(id));

// In a notebook's frame, the history and the address are the notebook's.
const isFramed = window !== window.top;

// The page's history entry remembers the choice, so that Back and a reload return to it.
function remember() {
  if (!isFramed) history.replaceState({ method: methodPicker.selectedIndex, clock: clockPicker.selectedIndex }, "");
}

function section(id, title, view) {
  const heading = el("h2", {}, title + (ON_ONE_CLOCK.has(id) ? onClock(state.clock.clock) : ""));
  try {
    return el("section", { id }, heading, view());
  } catch (error) {
    return el("section", { id }, heading, failure(error));
  }
}

export function showPart(method, clock) {
  showMethod(data.methods[method], data.methods[method].clocks[clock]);
  methodPicker.selectedIndex = method;
  clockPicker.replaceChildren(...state.method.clocks.map(({ name }) => el("option", {}, `On ${name}`)));
  clockPicker.selectedIndex = clock;
  clockPicker.hidden = !hasSeveralClocks();
  remember();
  state.listeners = [];
  listen(document.getElementById("details"), showDetails);
  document.getElementById("main").replaceChildren(...VIEWS.map((entry) => section(...entry)));
  showDetails();
}

// A link to a section makes a new entry, which has no choice yet.
function restorePart() {
  const { method, clock } = history.state ?? {};
  const wanted = data.methods[method]?.clocks[clock];
  if (!state.method || (wanted && wanted !== state.clock)) showPart(wanted ? method : 0, wanted ? clock : 0);
  else remember();
}

function followLinkInFrame(event) {
  const link = event.target.closest('a[href^="#"]');
  if (!link) return;
  event.preventDefault();
  const { top } = document.getElementById(link.getAttribute("href").slice(1)).getBoundingClientRect();
  window.scrollBy(0, top - document.querySelector("header").offsetHeight - 8);
}

methodPicker.append(...data.methods.map((method) => el("option", {}, method.label)));
methodPicker.hidden = data.methods.length < 2;
methodPicker.addEventListener("change", () => showPart(methodPicker.selectedIndex, 0));
clockPicker.addEventListener("change", () => showPart(methodPicker.selectedIndex, clockPicker.selectedIndex));
window.addEventListener("popstate", restorePart);
if (isFramed) document.addEventListener("click", followLinkInFrame);
document.getElementById("nav").append(...VIEWS.map(([id, title]) => el("a", { href: `#${id}` }, title)));
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme =
    (dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark"
      ? "light"
      : "dark";
});
document.addEventListener("keydown", (event) => event.key === "Escape" && select(null));
restorePart();
