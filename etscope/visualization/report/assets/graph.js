// The graph as nested boxes. An open module lays its children out in ranks, top to bottom.
const UNIT = { width: 190, height: 40, gapX: 14, gapY: 24, padding: 12, title: 24, perRow: 5 };
const BACKEND_COLOURS = ["#56b4e9", "#5fd0ae", "#e2a5c7", "#f0e442"];

function moduleTree(nodes) {
  const root = { module: "", children: [], nodes: [] };
  const groups = new Map([["", root]]);
  for (const node of nodes) {
    let parent = root;
    node.path = [];
    root.nodes.push(node);
    for (const part of node.module ? node.module.split(".") : []) {
      const module = parent === root ? part : `${parent.module}.${part}`;
      if (!groups.has(module)) parent.children.push(groups.set(module, { module, children: [], nodes: [] }).get(module));
      parent = groups.get(module);
      parent.nodes.push(node);
      node.path.push(parent);
    }
    const leaf = { node, module: node.module, nodes: [node] };
    parent.children.push(leaf);
    node.path.push(leaf);
  }
  return root;
}

// Edges between a group's children, each marked if it enters or leaves a delegate call.
function edgesWithin(group, depth, byName) {
  const edges = new Map(group.children.map((child) => [child, new Map()]));
  for (const node of group.nodes) {
    for (const source of node.inputs.map((name) => byName.get(name))) {
      const [from, to] = [source?.path[depth], node.path[depth]];
      if (from !== to && edges.has(from)) edges.get(to).set(from, edges.get(to).get(from) || source.delegate !== node.delegate);
    }
  }
  return edges;
}

function layOut(item, depth, open, byName) {
  if (!item.children || !open.has(item.module)) return Object.assign(item, { width: UNIT.width, height: UNIT.height, edges: null });
  item.edges = edgesWithin(item, depth, byName);
  const rank = new Map();
  const ranks = [];
  for (const child of item.children) {
    layOut(child, depth + 1, open, byName);
    let level = largest([...item.edges.get(child).keys()], (source) => (rank.get(source) ?? -1) + 1);
    while (ranks[level]?.length >= UNIT.perRow) level += 1;
    rank.set(child, level);
    (ranks[level] ??= []).push(child);
  }
  const widthOf = (row) => row.reduce((sum, child) => sum + child.width + UNIT.gapX, -UNIT.gapX);
  item.width = largest(ranks, widthOf) + 2 * UNIT.padding;
  let y = UNIT.title + 6;
  for (const row of ranks) {
    let x = (item.width - widthOf(row)) / 2;
    for (const child of row) {
      Object.assign(child, { x, y });
      x += child.width + UNIT.gapX;
    }
    y += largest(row, (child) => child.height) + UNIT.gapY;
  }
  item.height = y - UNIT.gapY + UNIT.padding;
  return item;
}

function edgePath(from, to, boundary) {
  const [x1, y1, x2, y2] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2, to.y];
  const skips = y2 - y1 > 2 * UNIT.gapY && Math.abs(x1 - x2) < 20;
  const side = Math.max(from.x + from.width, to.x + to.width) + 11;
  const route = skips ? `M${x1},${y1} Q${side},${y1} ${side},${y1 + 16} V${y2 - 18} Q${side},${y2 - 8} ${x2},${y2 - 8} V${y2}` : `M${x1},${y1} C${x1},${y1 + 16} ${x2},${y2 - 16} ${x2},${y2}`;
  return el("path", { d: `${route} m-3,-5 l3,5 l3,-5`, class: boundary ? "boundary" : null });
}

// A checked value may lie a few fused ops after the op that did the work.
function checksByNode(nodes, byName) {
  const makers = new Map(nodes.flatMap((node) => node.values.map((value) => [value, node])));
  const checks = new Map();
  for (const row of data.numerics ? ofMethod(rowsOf(data.numerics.rows)) : []) {
    const chain = [makers.get(row.node)];
    while (chain.length < 5) chain.push(byName.get(chain.at(-1)?.inputs[0]));
    const node = chain.find((each) => each?.op === row.op && each.module === row.module) ?? chain[0];
    if (node) checks.set(node, [...(checks.get(node) ?? []), row]);
  }
  return checks;
}

function graphView() {
  const nodes = ofMethod(rowsOf(data.graph)).filter((node) => !node.constant || node.share > 0.002);
  if (!nodes.length) return el("p", { class: "quiet" }, "This method has no graph.");
  const byName = new Map(nodes.map((node) => [node.node, node]));
  const errors = checksByNode(nodes, byName);
  const backends = [...new Set(nodes.filter((node) => node.delegate !== null).map((node) => node.backend))];
  const root = moduleTree(nodes);
  const open = new Set([""]);
  for (let group = root; group; ) {  // Open down to where the model branches out.
    open.add(group.module);
    group = open.size < 6 && group.children.find((child) => child.children && child.nodes.length > 0.75 * group.nodes.length && child.nodes.length > 12);
  }
  const canvas = el("div", { class: "graph", id: "graph-canvas" });
  const key = el("span");
  const mode = el("select", { "aria-label": "Colour by", id: "graph-colour", onchange: () => draw() }, ["time", "backend", ...(errors.size ? ["error"] : [])].map((name) => el("option", { value: name }, `Colour by ${name}`)));
  const shareOf = (item) => item.nodes.reduce((sum, node) => sum + ((isOnClock(node) && node.share) || 0), 0);
  // Its time is on another clock or inside an opaque call, so 0% would be untrue.
  const opaque = new Set(ofMethod(events).filter((event) => event.call).map((event) => event.instruction));
  const isHidden = (node) => !isOnClock(node) || (node.share === null && opaque.has(node.delegate));
  const isTimedElsewhere = (item) => !shareOf(item) && item.nodes.some(isHidden);
  const backendColour = (name) => (backends.includes(name) ? BACKEND_COLOURS[backends.indexOf(name) % 4] : "var(--operator)");
  const units = (item) => (item.edges ? item.children.flatMap(units) : [item]);

  function colour(item, hottest) {
    if (mode.value === "time") return isTimedElsewhere(item) ? "#d9dde3" : heat(shareOf(item) / hottest);
    if (mode.value === "backend") return new Set(item.nodes.map((node) => node.backend)).size > 1 ? "#d9dde3" : backendColour(item.nodes[0].backend);
    const rows = item.nodes.flatMap((node) => errors.get(node) ?? []);
    return !rows.length ? "#d9dde3" : rows.some((row) => row.status === "diverged") ? "#ff7043" : heat(largest(rows, (row) => (100 - (row.local_snr_db ?? 100)) / 160));
  }

  function drawItem(item, hottest) {
    const group = el("g", { transform: `translate(${item.x ?? 0},${item.y ?? 0})` });
    const toggle = () => item.children && item !== root && draw(open.delete(item.module) || open.add(item.module) ? item : null);
    const name = item.node ? shortOp(item.node.op) : `${item.edges ? "▾" : "▸"} ${item.module ? ownName(item.module) : state.method.method}`;
    const calls = [...new Set(item.nodes.map((node) => node.delegate).filter((call) => call !== null))];
    const place = calls.length > 1 ? `${calls.length} delegate calls` : calls.length ? `delegate @${calls[0]}` : "not delegated";
    const box = el("g", { class: item.edges ? "frame" : "unit", role: "button", "aria-expanded": item.children ? `${!!item.edges}` : null },
      el("title", {}, item.node ? `${moduleName(item.module)} ${item.node.op} → ${item.node.outputs}` : `${moduleName(item.module)}: ${item.nodes.length} ops`),
      el("rect", { width: item.width, height: item.height, rx: item.children ? 9 : 2, style: item.edges ? null : `fill:${colour(item, hottest)}` }),
      el("text", { x: 8, y: 17 }, tail(name, 26)),
      !item.edges && el("text", { x: 8, y: 32, opacity: 0.72 }, isTimedElsewhere(item) ? place : `${percent(shareOf(item))} · ${place}`));
    group.append(selectable(box, { module: item.module, instruction: item.node?.node.startsWith("instruction_") ? +item.node.node.slice(12) : null, item }, "graph", toggle));
    if (item.edges) {
      for (const [to, sources] of item.edges) for (const [from, boundary] of sources) group.append(edgePath(from, to, boundary));
      for (const child of item.children) group.append(drawItem(child, hottest));
    }
    return group;
  }

  function draw(focused) {
    layOut(root, 0, open, byName);
    canvas.replaceChildren(el("svg", { width: root.width + 16, height: root.height + 16, viewBox: `-8 -8 ${root.width + 16} ${root.height + 16}` }, drawItem(root, largest(units(root), shareOf) || 1)));
    const keys = { time: [["less time", heat(0)], ["more", heat(1)]], error: [["small error", heat(0)], ["diverged", "#ff7043"], ["not checked", "#d9dde3"]], backend: [...[...backends, "undelegated"].map((each) => [each, backendColour(each)]), ["mixed", "#d9dde3"]] };
    key.replaceChildren(legend(keys[mode.value]));
    roving(canvas, focused && ((target) => target.item === focused));
  }

  state.listeners.push((origin) => {
    if (origin === "graph" || !state.selection?.module) return;
    state.selection.module.split(".").slice(0, -1).forEach((_, index, parts) => open.add(parts.slice(0, index + 1).join(".")));
    draw();
    const [chosen, frame] = [canvas.querySelector(".selected"), canvas].map((node) => node?.getBoundingClientRect());
    if (chosen) canvas.scrollBy(chosen.left - frame.left - frame.width / 2 + chosen.width / 2, chosen.top - frame.top - 200);
  });
  draw();
  return [el("div", { class: "tools" }, mode, key, el("span", { class: "quiet" }, "Choose a module to open or close it. Dashed edges cross a delegate's boundary.")), canvas];
}
