// Put the views together.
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

// The page's history entry remembers the choice, so that Back returns to it.
function showPart(method, clock) {
  showMethod(data.methods[method], data.methods[method].clocks[clock]);
  history.replaceState({ method, clock }, "");
  methodPicker.selectedIndex = method;
  clockPicker.replaceChildren(...state.method.clocks.map((each) => el("option", {}, `On ${each.name}`)));
  clockPicker.selectedIndex = clock;
  clockPicker.hidden = !hasSeveralClocks();
  state.listeners = [showDetails];
  const heading = (id, title) => el("h2", {}, title + (ON_ONE_CLOCK.has(id) ? onClock(state.clock.clock) : ""));
  document.getElementById("main").replaceChildren(...VIEWS.map(([id, title, view]) => el("section", { id }, heading(id, title), view())));
  showDetails();
}

function restorePart() {
  const { method, clock } = history.state ?? {};
  const wanted = data.methods[method]?.clocks[clock];
  if (!state.method || (wanted && wanted !== state.clock)) showPart(wanted ? method : 0, wanted ? clock : 0);
}

methodPicker.append(...data.methods.map((method) => el("option", {}, method.label)));
methodPicker.hidden = data.methods.length < 2;
methodPicker.addEventListener("change", () => showPart(methodPicker.selectedIndex, 0));
clockPicker.addEventListener("change", () => showPart(methodPicker.selectedIndex, clockPicker.selectedIndex));
window.addEventListener("popstate", restorePart);
document.getElementById("nav").append(...VIEWS.map(([id, title]) => el("a", { href: `#${id}` }, title)));
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark" ? "light" : "dark";
});
document.addEventListener("keydown", (event) => event.key === "Escape" && select(null));
restorePart();
