// The graph: modules that open into their ops, coloured by time, backend or error.

import {
  button,
  counted,
  el,
  guarded,
  heat,
  inside,
  isOnClock,
  largest,
  legend,
  listen,
  moduleName,
  ownName,
  percent,
  quiet,
  rowsOf,
  shortOp,
  state,
  sum,
  tail,
  totalShare,
} from "./core.js";
import { neighbourhood } from "./details.js";
import { edgePath, isDrawn, layOut, moduleTree } from "./graph_layout.js";
import { numericsRows } from "./numerics.js";
import { moduleTarget, nodeTarget, roving, selectable } from "./selection.js";

const BACKEND_COLOURS = ["#56b4e9", "#5fd0ae", "#e2a5c7", "#f0e442"];
const [NEUTRAL, DIVERGED] = ["#d9dde3", "#ff8a65"];
const MARGIN = 12;
const CLICK_PIXELS = 4; // A hand moves this much in a click.
const FIRST_UNITS = 40; // At first, modules open for as long as the graph stays about this small.

export function placeOf(nodes) {
  const delegated = nodes.filter((node) => node.backend !== "undelegated");
  const calls = [...new Set(delegated.map((node) => node.delegate).filter((call) => call !== null))];
  if (!delegated.length) return "not delegated";
  if (calls.length > 1) return `${calls.length} delegate calls`;
  if (delegated.length < nodes.length) return "partly delegated";
  return calls.length ? `delegate @${calls[0]}` : "delegated";
}

function firstOpen(root) {
  const open = new Set();
  let units = root.children;
  for (;;) {
    const [next] = units.filter((item) => item.children).sort((a, b) => b.nodes.length - a.nodes.length);
    const isMost = next?.nodes.length > root.nodes.length / 2;
    if (!next || !(isMost || root.nodes.length <= FIRST_UNITS / 2)) return open;
    open.add(next);
    units = units.flatMap((item) => (item === next ? next.children : [item]));
  }
}

function colourings(nodes) {
  const checks = new Map();
  for (const row of numericsRows()) checks.set(row.op_node, [...(checks.get(row.op_node) ?? []), row]);
  const backends = [...new Set(nodes.map((node) => node.backend))].filter((name) => name !== "undelegated");
  const backendColour = (name) =>
    backends.includes(name) ? BACKEND_COLOURS[backends.indexOf(name) % BACKEND_COLOURS.length] : "var(--operator)";
  const errorColour = (rows) =>
    rows.some((row) => row.status === "diverged")
      ? DIVERGED
      : heat(largest(rows, (row) => (100 - (row.local_snr_db ?? 100)) / 160));
  const modes = {
    time: {
      keys: [
        ["less time", heat(0)],
        ["more", heat(1)],
      ],
      of: (item, hottest) => (shareOf(item) === null ? NEUTRAL : heat(shareOf(item) / hottest)),
    },
    backend: {
      keys: [...[...backends, "undelegated"].map((name) => [name, backendColour(name)]), ["mixed", NEUTRAL]],
      of: (item) =>
        new Set(item.nodes.map((node) => node.backend)).size > 1 ? NEUTRAL : backendColour(item.nodes[0].backend),
    },
    error: {
      keys: [
        ["small error", heat(0)],
        ["diverged", DIVERGED],
        ["not checked", NEUTRAL],
      ],
      of: (item) =>
        item.nodes.some((node) => checks.has(node))
          ? errorColour(item.nodes.flatMap((node) => checks.get(node) ?? []))
          : NEUTRAL,
    },
  };
  if (!checks.size) delete modes.error;
  return modes;
}

// The share is null if the item's time is another op's, on another clock or inside an opaque call, where 0% would be untrue.
function shareOf(item) {
  if (item.children && !item.part) {
    const share = state.clock.moduleShares.get(item.module);
    if (share !== undefined) return share;
  }
  const sites = item.nodes.flatMap((node) => (node.is_fused ? [] : node.sites));
  const timed = sites.map((site) => state.eventBySite.get(site)).filter(isOnClock);
  return timed.length ? sum(timed, (event) => event.typical_share) : null;
}

// Find where the work begins. A language model's graph starts with checks of its sizes, off to one side.
function firstNotable(boxes) {
  const units = boxes.filter((box) => !box.isFrame);
  const least = largest(units, (box) => shareOf(box.item)) / 10;
  return units.filter((box) => (shareOf(box.item) ?? 0) >= least).reduce((a, b) => (b.top < a.top ? b : a));
}

// Drop the name of the frame that the module is in, unless only a number would be left.
function nameWithin(module, within) {
  const name = (module ?? "").slice(within ? within.length + 1 : 0);
  return /^\d+$/.test(name) ? ownName(module) : name;
}

function drawUnit({ item, left, top, width, height, within }, fill) {
  const relative = item.part ?? nameWithin(item.module, within);
  const name = item.node
    ? [relative !== item.node.op && tail(relative, 16), shortOp(item.node.op)].filter(Boolean).join(": ")
    : `▸ ${tail(relative, 24)}`;
  const share = item.node?.is_fused ? "fused" : percent(shareOf(item));
  return el(
    "g",
    {
      class: "unit",
      role: "button",
      transform: `translate(${left},${top})`,
      "aria-expanded": item.children ? "false" : null,
      "data-node": item.node?.node,
    },
    el(
      "title",
      {},
      item.node
        ? `${moduleName(item.module)} ${item.node.op} → ${item.node.outputs}`
        : `${item.module}: ${item.nodes.length} ops`,
    ),
    el("rect", { width, height, rx: item.children ? 9 : 2, style: `fill:${fill}` }),
    el("text", { x: 8, y: 17 }, name.length > 27 ? `${name.slice(0, 26)}…` : name),
    el("text", { x: 8, y: 32, opacity: 0.75 }, [share, placeOf(item.nodes)].filter(Boolean).join(" · ")),
  );
}

// Only its title takes a click, so that its background can be dragged.
function drawFrameTitle({ item, left, top, within }) {
  const name = `▾ ${tail(item.part ?? nameWithin(item.module, within), 24)}`;
  return el(
    "g",
    { class: "frame-title", role: "button", transform: `translate(${left},${top})`, "aria-expanded": "true" },
    el("title", {}, `${item.module}: ${item.nodes.length} ops`),
    el("rect", { x: 3, y: 2, width: 12 + 7 * name.length, height: 18, rx: 5 }),
    el("text", { x: 8, y: 15 }, name),
  );
}

const unitsIn = (box) => (box.isFrame ? box.children.flatMap(unitsIn) : [box]);

function groupsAround(group, node) {
  const holder = group.children.find((item) => item.children && item.nodes.includes(node));
  return holder ? [holder, ...groupsAround(holder, node)] : [];
}

function makeDraggable(canvas) {
  let dragged = 0;
  canvas.addEventListener("pointerdown", () => {
    dragged = 0;
  });
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.hypot(event.movementX, event.movementY);
    canvas.scrollBy(-event.movementX, -event.movementY);
  });
  // The box under the pointer moves with it, so the end of a drag would be a click on that box.
  canvas.addEventListener(
    "click",
    (event) => {
      if (dragged > CLICK_PIXELS) event.stopPropagation();
      dragged = 0;
    },
    { capture: true },
  );
}

export function graphView() {
  const nodes = state.nodes.filter(isDrawn);
  if (!nodes.length) return quiet("This method has no graph.");
  state.clock.moduleShares = new Map(rowsOf(state.clock.modules).map((row) => [row.module, totalShare(row)]));
  const root = moduleTree(nodes);
  const open = firstOpen(root);
  const modes = colourings(nodes);
  const canvas = el("div", { class: "graph", id: "graph-canvas" });
  const key = el("span");
  const mode = el(
    "select",
    { "aria-label": "Colour by", id: "graph-colour", onchange: guarded(canvas, () => draw()) },
    Object.keys(modes).map((name) => el("option", { value: name }, `Colour by ${name}`)),
  );
  let placed = layOut(root, open);
  let scale = 1;

  function toggle(item) {
    const before = placed.boxes.find((box) => box.item === item).element.getBoundingClientRect();
    if (!open.delete(item)) open.add(item);
    placed = layOut(root, open);
    draw(item);
    const toggled = placed.boxes.find((box) => box.item === item);
    const after = toggled.element.getBoundingClientRect();
    canvas.scrollBy(after.left - before.left, after.top - before.top); // It stays under the pointer.
    // In a wide module, nothing but empty space may lie under the title.
    const contents = toggled.isFrame ? unitsIn(toggled) : [];
    if (contents.length && !contents.some(isInView)) centreOn(contents.reduce((a, b) => (b.top < a.top ? b : a)));
  }

  function isInView(box) {
    const [view, rect] = [canvas, box.element].map((element) => element.getBoundingClientRect());
    return rect.left >= view.left && rect.right <= view.right && rect.top >= view.top && rect.bottom <= view.bottom;
  }

  function draw(focused) {
    const units = placed.boxes.filter((box) => !box.isFrame);
    const hottest = largest(units, (box) => shareOf(box.item)) || 1;
    for (const box of placed.boxes) {
      const { item } = box;
      const drawn = box.isFrame ? drawFrameTitle(box) : drawUnit(box, modes[mode.value].of(item, hottest));
      const target = item.node
        ? nodeTarget(item.node)
        : {
            ...moduleTarget(item.module),
            isSelected: (chosen) => !item.part && !!chosen.isModule && chosen.module === item.module,
          };
      box.element = selectable(
        drawn,
        { ...target, item },
        "graph",
        guarded(canvas, () => item.children && toggle(item)),
      );
    }
    for (const edge of placed.edges) {
      const crosses = edge.links.some(
        ([from, to]) =>
          from.backend !== to.backend || (from.delegate ?? to.delegate) !== (to.delegate ?? from.delegate),
      );
      edge.element = el("path", {
        d: edgePath(edge.points),
        class: crosses ? "boundary" : null,
        "data-from": edge.from.item.node?.node ?? edge.from.item.module,
        "data-to": edge.to.item.node?.node ?? edge.to.item.module,
      });
    }
    const frames = placed.boxes
      .filter((box) => box.isFrame)
      .map(({ left, top, width, height }) => el("rect", { class: "frame", x: left, y: top, width, height, rx: 9 }));
    const [width, height] = [placed.width + 2 * MARGIN, placed.height + 2 * MARGIN];
    const parts = [frames, placed.edges.map((edge) => edge.element), placed.boxes.map((box) => box.element)];
    const [left, top] = [canvas.scrollLeft, canvas.scrollTop];
    canvas.replaceChildren(
      el(
        "svg",
        { width: scale * width, height: scale * height, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` },
        parts,
      ),
    );
    canvas.scrollTo(left, top);
    key.replaceChildren(legend(modes[mode.value].keys));
    roving(canvas, focused && ((target) => target.item === focused));
    markNeighbours();
  }

  function markNeighbours() {
    const { members } = state.selection ? neighbourhood(state.selection) : { members: new Set() };
    for (const box of placed.boxes) box.element.classList.remove("neighbour");
    for (const edge of placed.edges) {
      const [leaves, enters] = [0, 1].map((end) =>
        edge.links.some((link) => members.has(link[end]) && !members.has(link[1 - end])),
      );
      edge.element.classList.toggle("linked", leaves || enters);
      if (leaves) edge.to.element.classList.add("neighbour");
      if (enters) edge.from.element.classList.add("neighbour");
    }
  }

  function zoomTo(wanted, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    const factor = Math.min(Math.max(wanted, 0.01), 2) / scale;
    const inset = Math.max(canvas.clientWidth - scale * (placed.width + 2 * MARGIN), 0) / 2; // A narrow graph is centred.
    const [left, top] = [(canvas.scrollLeft + x - inset) * factor - x, (canvas.scrollTop + y) * factor - y];
    scale *= factor;
    canvas.firstChild.setAttribute("width", scale * (placed.width + 2 * MARGIN));
    canvas.firstChild.setAttribute("height", scale * (placed.height + 2 * MARGIN));
    canvas.scrollTo(left, top);
  }
  const fit = () =>
    zoomTo(
      Math.min(
        (canvas.clientWidth - 2) / (placed.width + 2 * MARGIN),
        (canvas.clientHeight - 2) / (placed.height + 2 * MARGIN),
        1,
      ),
    );

  function centreOn(box) {
    canvas.scrollTo(
      scale * (box.left + box.width / 2 + MARGIN) - canvas.clientWidth / 2,
      scale * (box.top + MARGIN) - canvas.clientHeight / 3,
    );
  }

  function reveal(chosen) {
    const [first] = neighbourhood(chosen).members;
    const node =
      chosen.isModule || chosen.node
        ? first
        : (nodes.find(
            (op) => !op.is_fused && op.module === chosen.module && op.sites.some((site) => chosen.sites.has(site)),
          ) ?? first);
    if (!node || !isDrawn(node)) return;
    const around = groupsAround(root, node).filter(
      (item) => !chosen.isModule || item.part || !inside(item.module, chosen.module),
    );
    if (around.some((item) => !open.has(item))) {
      for (const item of around) open.add(item);
      placed = layOut(root, open);
      draw();
    }
    if (scale < 0.5) zoomTo(1);
    const holding = placed.boxes.filter((box) => box.item.nodes.includes(node));
    centreOn(holding.find((box) => chosen.isModule && inside(box.item.module, chosen.module)) ?? holding.at(-1));
  }

  canvas.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = canvas.getBoundingClientRect();
      zoomTo(scale * (event.deltaY > 0 ? 1 / 1.2 : 1.2), event.clientX - left, event.clientY - top);
    },
    { passive: false },
  );
  makeDraggable(canvas);
  listen(canvas, (origin) => {
    if (origin !== "graph" && state.selection) reveal(state.selection);
    markNeighbours();
  });
  draw();
  queueMicrotask(guarded(canvas, () => canvas.isConnected && centreOn(firstNotable(placed.boxes)))); // Once it is on the page.
  const hidden = state.nodes.length - nodes.length;
  return [
    el(
      "div",
      { class: "tools" },
      button("Zoom in", () => zoomTo(scale * 1.4)),
      button("Zoom out", () => zoomTo(scale / 1.4)),
      button("Fit", fit),
      mode,
      key,
    ),
    canvas,
    quiet(
      "Choose a module to open it, and its title to close it. Shares are of a typical run. Dashed edges cross a delegate's boundary.",
      hidden > 0 && ` Not drawn: ${counted(hidden, "op")} on weights alone, which a delegate does once, as it loads.`,
    ),
  ];
}
