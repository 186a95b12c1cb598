// The selection that all views share.
//
// A target is what a row, a box or a node stands for:
//   module   where it is, or null
//   sites    the events that hold its time. A whole module has none listed, and takes all inside it
//   node     its op in the graph, if it is one
//   title    and `facts`: what the panel says of the thing itself
//   hasOwnFigure  whether those facts have its time, so that the panel must not give its events' as a second one

import { inside, shortOp, state } from "./core.js";

const targets = new WeakMap();

export const moduleTarget = (module) => ({ module, isModule: true });
export const eventTarget = (event) => ({ module: event.module, sites: [event.site] });
export const nodeTarget = (node) => ({ module: node.module, sites: node.sites, node, title: shortOp(node.op) });

// A module whose ops were all fused away, such as a ReLU, stands for the kernels that took them in.
function sitesIn(module) {
  const sites = state.events.filter((event) => inside(event.module, module)).map((event) => event.site);
  return sites.length ? sites : state.nodes.filter((node) => inside(node.module, module)).flatMap((node) => node.sites);
}

export function select(target, origin) {
  state.selection = target && {
    ...target,
    target,
    sites: new Set(target.isModule ? sitesIn(target.module) : target.sites),
  };
  for (const listener of state.listeners) listener(origin);
  for (const node of document.querySelectorAll("[data-selects]"))
    node.classList.toggle("selected", isSelected(targets.get(node)));
  for (const view of document.querySelectorAll("[data-roving]")) setTabStop(view);
}

export function isSelected(target) {
  const chosen = state.selection;
  if (!chosen) return false;
  if (target === chosen.target) return true;
  if (target.isSelected) return target.isSelected(chosen);
  if (target.isModule) return target.module === chosen.module;
  if (target.node && chosen.node) return target.node === chosen.node;
  if (target.node && chosen.isModule) return inside(target.module, chosen.module);
  if (target.node?.is_fused) return false;
  return target.sites.some((site) => chosen.sites.has(site));
}

// A view of modules marks the chosen one if it is drawn, or else those that hold its time.
export function markedModules(chosen, drawn) {
  if (chosen.isModule && drawn.has(chosen.module)) return new Set([chosen.module]);
  const held = [...chosen.sites]
    .map((site) => state.eventBySite.get(site))
    .filter(Boolean)
    .map((event) => event.call?.row ?? event.module);
  const marked = held.filter((module) => drawn.has(module));
  if (marked.length || !chosen.module) return new Set(marked);
  return new Set(
    [...drawn]
      .filter((module) => inside(chosen.module, module))
      .sort((a, b) => b.length - a.length)
      .slice(0, 1),
  );
}

export function selectable(node, target, origin, then = () => {}) {
  targets.set(node, target);
  node.setAttribute("data-selects", "");
  if (target.module) node.setAttribute("data-module", target.module);
  node.classList.toggle("selected", isSelected(target));
  const act = (event) => {
    event.stopPropagation();
    select(target, origin);
    then();
    // In a narrow window the panel lies over the page, and may just have grown.
    if (node.isConnected && !node.ownerSVGElement) bringIntoView(node);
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

// A row that is wider than its table's window must not scroll its name away.
const bringIntoView = (node) => (node.cells?.[0] ?? node).scrollIntoView({ block: "nearest", inline: "nearest" });

// Put the tab stop on the selection, if the view has it, so that Tab does not scroll away from that.
function setTabStop(view) {
  const items = [...view.querySelectorAll("[data-selects]")];
  const stop = items.find((item) => item.classList.contains("selected")) ?? items[0];
  for (const item of items) item.setAttribute("tabindex", item === stop ? 0 : -1);
}

// Give a whole view one tab stop. The arrow keys move within it.
export function roving(container, focused) {
  const items = [...container.querySelectorAll("[data-selects]")];
  container.setAttribute("data-roving", "");
  setTabStop(container);
  container.onkeydown = (event) => {
    const at = items.indexOf(document.activeElement);
    const next = {
      ArrowDown: at + 1,
      ArrowRight: at + 1,
      ArrowUp: at - 1,
      ArrowLeft: at - 1,
      Home: 0,
      End: items.length - 1,
    }[event.key];
    if (at >= 0 && items[next]) {
      event.preventDefault();
      items[next].focus({ preventScroll: true });
      bringIntoView(items[next]);
    }
  };
  if (focused) items.find((item) => focused(targets.get(item)))?.focus({ preventScroll: true });
}
