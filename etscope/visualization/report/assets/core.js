// Elements, numbers, and the selection that all views share. Text only ever enters the page as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const SVG_TAGS = new Set(["svg", "g", "rect", "path", "text", "circle", "title", "line"]);

function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== null) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child !== null && child !== undefined && child !== false) node.append(child);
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
  return size >= 1000 ? Math.round(value).toLocaleString("en") : value ? value.toPrecision(3) : "0";
}

function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 3);
  return power ? `${number(count / 1000 ** power)} ${" kMG"[power]}B` : `${count} B`;
}

const percent = (share) => (share === null ? "" : `${(100 * share).toFixed(1)}%`);
const moduleName = (module) => (module === null ? "" : module || "(root)");
const ownName = (module) => module.match(/([^.]+\.)?\d+$|[^.]*$/)[0] || "(root)"; // "layers.3", since "3" says little.
const fileAndLine = (source) => (source ?? "").split(/[/\\]/).pop();
const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);
const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const inside = (module, outer) => module !== null && (outer === "" || module === outer || module.startsWith(`${outer}.`));
const heat = (part) => `color-mix(in srgb, #ee7a2b ${Math.round(100 * Math.min(Math.max(part, 0), 1))}%, #fdf0dc)`;
const notes = (list) => list.map((note) => el("p", { class: "quiet" }, note));
const legend = (entries) => el("div", { class: "legend quiet" }, entries.map(([name, colour]) => [el("i", { class: "key", style: `background:${colour}` }), el("span", {}, name)]));

const events = rowsOf(data.events);
const callBySite = new Map(data.opaque_calls.map((call) => [call.site, call]));
for (const event of events) event.call = callBySite.get(event.site);
const state = { method: data.methods[0], clock: data.methods[0].clocks[0], selection: null, listeners: [] };
// A row with no phase, such as one of the memory plan, holds in all of its method's.
const ofMethod = (rows) => rows.filter((row) => row.method === state.method.method && (row.phase ?? state.method.phase) === state.method.phase);
// Times on different clocks are never added or ranked together. A row with no clock is on the only one.
const isOnClock = (row) => (row.clock ?? state.clock.clock) === state.clock.clock;
const hasSeveralClocks = () => state.method.clocks.length > 1;
const onClock = (clock) => (hasSeveralClocks() ? ` on ${state.method.clocks.find((each) => each.clock === clock)?.name ?? clock}` : "");
const targets = new WeakMap();

// A target is a module, a site, or an instruction with no module; null clears the selection.
function select(target, origin) {
  state.selection = target && { module: target.module ?? null, site: target.site ?? null, instruction: target.instruction ?? null };
  for (const listener of state.listeners) listener(origin);
  markSelection();
}

function isSelected(target) {
  const chosen = state.selection;
  if (!chosen) return false;
  if (chosen.site !== null && target.site !== undefined) return chosen.site === target.site;
  if (chosen.module === null) return chosen.instruction !== null && !target.module && target.instruction === chosen.instruction;
  return target.module === chosen.module || (target.site !== undefined && chosen.module !== "" && inside(target.module, chosen.module));
}

function markSelection() {
  for (const node of document.querySelectorAll("[data-selects]")) node.classList.toggle("selected", isSelected(targets.get(node)));
}

function selectable(node, target, origin, then = () => {}) {
  targets.set(node, target);
  node.setAttribute("data-selects", "");
  if (target.module) node.setAttribute("data-module", target.module);
  node.classList.toggle("selected", isSelected(target));
  const act = (event) => {
    event.stopPropagation();
    select(target, origin);
    then();
  };
  node.addEventListener("click", act);
  node.addEventListener("keydown", (event) => {
    if (node.tagName !== "BUTTON" && (event.key === "Enter" || event.key === " ")) {
      event.preventDefault();
      act(event);
    }
  });
  return node;
}

// One tab stop for a whole view; the arrow keys move within it.
function roving(container, focused) {
  const items = [...container.querySelectorAll("[data-selects]")];
  items.forEach((item, index) => item.setAttribute("tabindex", index ? -1 : 0));
  container.onkeydown = (event) => {
    const at = items.indexOf(document.activeElement);
    const next = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1, Home: 0, End: items.length - 1 }[event.key];
    if (at >= 0 && items[next]) {
      event.preventDefault();
      items[next].focus();
    }
  };
  if (focused) items.find((item) => focused(targets.get(item)))?.focus({ preventScroll: true });
}
