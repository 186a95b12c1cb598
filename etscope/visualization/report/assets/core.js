// Elements, numbers, and the method and clock that are shown. Text only ever enters the page as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const SVG_TAGS = new Set(["svg", "g", "rect", "path", "text", "circle", "title", "line"]);

function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== null) node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child !== null && child !== undefined && child !== false) node.append(child);
  return node;
}

function rowsOf(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, index) => Object.fromEntries(names.map((name) => [name, columns[name][index]])));
}

function number(value) {
  if (value === null || value === undefined) return "";
  const size = Math.abs(value);
  if (size >= 1e300) return value > 0 ? "∞" : "−∞";
  if (size && size < 1e-4) return value.toExponential(1);
  return size >= 999.5 ? Math.round(value).toLocaleString("en") : value ? value.toPrecision(3) : "0";
}

function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 3);
  return power ? `${number(count / 1000 ** power)} ${" kMG"[power]}B` : `${count} B`;
}

const whole = (value) => value?.toLocaleString("en") ?? "";
const percent = (share) => (share === null || share === undefined ? "" : `${(100 * share).toFixed(1)}%`);
const change = (ratio) => (ratio === null ? "" : `${ratio < 0.995 ? "" : "+"}${Math.round(100 * (ratio - 1)) || 0}%`);
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const moduleName = (module) => (module === null ? "" : module || "(root)");
const ownName = (module) => module.match(/([^.]+\.)?\d+$|[^.]*$/)[0] || "(root)"; // "layers.3", since "3" says little.
const shortOp = (op) => (op ?? "").replace("_native_batch_norm_legit_no_training", "batch_norm");
const fileAndLine = (source) => (source ?? "").split(/[/\\]/).pop();
const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);
const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
const inside = (module, outer) => module !== null && (outer === "" || module === outer || module.startsWith(`${outer}.`));
const heat = (part) => `color-mix(in srgb, #f4a263 ${Math.round(100 * Math.min(Math.max(part, 0), 1))}%, #fdf0dc)`;
const quiet = (...text) => el("p", { class: "quiet" }, text);
const LONG_NOTE = 500; // Characters. Such a note, like a generation's tokens, starts folded.
const folded = (note) => el("details", { class: "quiet" }, el("summary", {}, `${note.slice(0, 80)}…`), quiet(note));
const notes = (list) => list.map((note) => (note.length > LONG_NOTE ? folded(note) : quiet(note)));
const button = (text, onclick) => el("button", { type: "button", onclick }, text);
const legend = (entries) => el("div", { class: "legend quiet" }, entries.map(([name, colour]) => [el("i", { class: "key", style: `background:${colour}` }), el("span", {}, name)]));
const toneOf = (verdict) => ({ diverged: "bad", regression: "bad", improvement: "good" })[verdict];

const allEvents = rowsOf(data.events);
const allNodes = data.graph ? rowsOf(data.graph) : [];
const callBySite = new Map(data.opaque_calls.map((call) => [call.site, call]));
for (const event of allEvents) event.call = callBySite.get(event.site);

const state = { method: null, clock: null, events: [], nodes: [], selection: null, listeners: [] };
// A row with no phase, such as one of the memory plan, holds in all of its method's.
const ofMethod = (rows) => rows.filter((row) => row.method === state.method.method && (row.phase ?? state.method.phase) === state.method.phase);
// Times on different clocks are never added or ranked together. A row with no clock is on the only one.
const isOnClock = (row) => (row.clock ?? state.clock.clock) === state.clock.clock;
const hasSeveralClocks = () => state.method.clocks.length > 1;
const onClock = (clock) => (hasSeveralClocks() ? ` on ${state.method.clocks.find((each) => each.clock === clock)?.name ?? clock}` : "");

function showMethod(method, clock) {
  Object.assign(state, { method, clock, selection: null });
  state.events = ofMethod(allEvents);
  state.nodes = ofMethod(allNodes);
  state.eventBySite = new Map(state.events.map((event) => [event.site, event]));
  state.nodeByName = new Map(state.nodes.map((node) => [node.node, node]));
  state.nodeByValue = new Map(state.nodes.flatMap((node) => node.values.map((value) => [value, node])));
}
