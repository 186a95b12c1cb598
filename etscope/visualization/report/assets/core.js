// Elements, numbers, and the method and clock that are shown. Text only ever enters the page as text nodes.

export const data = JSON.parse(document.getElementById("data").textContent);
const SVG_TAGS = new Set(["svg", "g", "rect", "path", "text", "circle", "title", "line"]);

export function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== null) node.setAttribute(name, value);
  }
  for (const child of children.flat(3))
    if (child !== null && child !== undefined && child !== false) node.append(child);
  return node;
}

export function rowsOf(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, index) => Object.fromEntries(names.map((name) => [name, columns[name][index]])));
}

export function number(value) {
  if (value === null || value === undefined) return "";
  const size = Math.abs(value);
  if (size >= 1e300) return value > 0 ? "∞" : "−∞";
  if (size && size < 1e-4) return value.toExponential(1);
  return size >= 999.5 ? Math.round(value).toLocaleString("en") : value ? value.toPrecision(3) : "0";
}

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 3);
  return power ? `${number(count / 1000 ** power)} ${" kMG"[power]}B` : `${count} B`;
}

export const whole = (value) => value?.toLocaleString("en") ?? "";
export const percent = (share) => (share === null || share === undefined ? "" : `${(100 * share).toFixed(1)}%`);
export const change = (ratio) =>
  ratio === null ? "" : `${ratio < 0.995 ? "" : "+"}${Math.round(100 * (ratio - 1)) || 0}%`;
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const moduleName = (module) => (module === null ? "" : module || "(root)");
export const ownName = (module) => module.match(/([^.]+\.)?\d+$|[^.]*$/)[0] || "(root)"; // "layers.3", since "3" says little.
export const shortOp = (op) => (op ?? "").replace("_native_batch_norm_legit_no_training", "batch_norm");
export const fileAndLine = (source) => (source ?? "").split(/[/\\]/).pop();
export const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);
export const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
export const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
export const inside = (module, outer) =>
  module !== null && (outer === "" || module === outer || module.startsWith(`${outer}.`));
export const heat = (part) =>
  `color-mix(in srgb, #f4a263 ${Math.round(100 * Math.min(Math.max(part, 0), 1))}%, #fdf0dc)`;
export const quiet = (...text) => el("p", { class: "quiet" }, text);
const LONG_NOTE = 500; // Characters. Such a note, like a generation's tokens, starts folded.
const folded = (note) => el("details", { class: "quiet" }, el("summary", {}, `${note.slice(0, 80)}…`), quiet(note));
export const notes = (list) => list.map((note) => (note.length > LONG_NOTE ? folded(note) : quiet(note)));
export const button = (text, onclick) => el("button", { type: "button", onclick }, text);
export const legend = (entries) =>
  el(
    "div",
    { class: "legend quiet" },
    entries.map(([name, colour]) => [el("i", { class: "key", style: `background:${colour}` }), el("span", {}, name)]),
  );
export const toneOf = (verdict) => ({ diverged: "bad", regression: "bad", improvement: "good" })[verdict];

// One section's fault must not take the others with it.
export function failure(error) {
  reportError(error);
  return el(
    "p",
    { class: "bad failure", role: "alert" },
    `This section failed, and the others are not affected: ${error}`,
  );
}

// Guard what a section does after it is drawn. `element` is any part of the section.
export function guarded(element, action) {
  return (...values) => {
    try {
      action(...values);
    } catch (error) {
      const section = element.closest("section, aside");
      section?.querySelector(".failure")?.remove();
      section?.firstChild.after(failure(error));
    }
  };
}

export const listen = (element, onSelection) => state.listeners.push(guarded(element, onSelection));

export const allEvents = rowsOf(data.events);
const allNodes = data.graph ? rowsOf(data.graph) : [];
const callBySite = new Map(data.opaque_calls.map((call) => [call.site, call]));
for (const event of allEvents) event.call = callBySite.get(event.site);

export const state = { method: null, clock: null, events: [], nodes: [], selection: null, listeners: [] };
// A row with no phase, such as one of the memory plan, holds in all of its method's.
export const ofMethod = (rows) =>
  rows.filter((row) => row.method === state.method.method && (row.phase ?? state.method.phase) === state.method.phase);
// Times on different clocks are never added or ranked together. A row with no clock is on the only one.
export const isOnClock = (row) => (row.clock ?? state.clock.clock) === state.clock.clock;
export const totalShare = (module) => module.typical_total_time / (state.clock.typical_total || 1);
export const hasSeveralClocks = () => state.method.clocks.length > 1;
export const onClock = (clock) =>
  hasSeveralClocks() ? ` on ${state.method.clocks.find((candidate) => candidate.clock === clock)?.name ?? clock}` : "";

export function showMethod(method, clock) {
  Object.assign(state, { method, clock, selection: null });
  state.events = ofMethod(allEvents);
  state.nodes = ofMethod(allNodes);
  state.eventBySite = new Map(state.events.map((event) => [event.site, event]));
  state.nodeByName = new Map(state.nodes.map((node) => [node.node, node]));
  state.nodeByValue = new Map(state.nodes.flatMap((node) => node.values.map((value) => [value, node])));
}
