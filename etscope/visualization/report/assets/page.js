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

const ON_ONE_CLOCK = new Set(["layers", "modules", "timeline", "graph"]);
const clockPicker = document.getElementById("clock");

function drawPage() {
  clockPicker.replaceChildren(...state.method.clocks.map((each) => el("option", { selected: each === state.clock ? "" : null }, `On ${each.name}`)));
  clockPicker.hidden = !hasSeveralClocks();
  Object.assign(state, { selection: null, listeners: [showDetails] });
  document.getElementById("main").replaceChildren(...VIEWS.map(([id, title, view]) => el("section", { id }, el("h2", {}, title + (ON_ONE_CLOCK.has(id) ? onClock(state.clock.clock) : "")), [view()].flat(3))));
  showDetails();
}

const picker = document.getElementById("method");
picker.append(...data.methods.map((method) => el("option", {}, method.label)));
picker.hidden = data.methods.length < 2;
picker.addEventListener("change", () => {
  state.method = data.methods[picker.selectedIndex];
  state.clock = state.method.clocks[0];
  drawPage();
});
clockPicker.addEventListener("change", () => drawPage((state.clock = state.method.clocks[clockPicker.selectedIndex])));
document.getElementById("nav").append(...VIEWS.map(([id, title]) => el("a", { href: `#${id}` }, title)));
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark" ? "light" : "dark";
});
document.addEventListener("keydown", (event) => event.key === "Escape" && select(null));
drawPage();
