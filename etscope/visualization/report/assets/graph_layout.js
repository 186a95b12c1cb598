// Which boxes the graph has for a set of open modules, and where dagre puts them and their edges.
const UNIT = { width: 190, height: 40 };
const SPACING = { ranksep: 44, nodesep: 24, edgesep: 14 }; // A frame's title takes half of `ranksep`.

// What a delegate works out from weights as it loads, such as their dequantization, is no part of a run.
const isDrawn = (node) => !node.constant || node.backend === "undelegated" || node.sites.length > 0;

function moduleTree(nodes) {
  const root = { module: "", children: [], nodes };
  const groups = new Map([["", root]]);
  for (const node of nodes) {
    let parent = root;
    for (const part of node.module ? node.module.split(".") : []) {
      const module = parent === root ? part : `${parent.module}.${part}`;
      if (!groups.has(module)) parent.children.push(groups.set(module, { module, children: [], nodes: [] }).get(module));
      parent = groups.get(module);
      parent.nodes.push(node);
    }
    parent.children.push({ node, module: node.module, nodes: [node] });
  }
  // A module that holds just one thing needs no frame of its own.
  const simplified = (item) => (item.children?.length === 1 ? simplified(item.children[0]) : item);
  for (const group of groups.values()) group.children = group.children.map(simplified);
  return root;
}

// Units are ops and closed modules, and frames are open modules. Every edge runs from a unit to a unit.
function layOut(root, open) {
  const boxes = [];
  const unitOf = new Map();
  function add(item, parent) {
    const isFrame = !!item.children && open.has(item.module);
    const box = { v: `${boxes.length}`, parent: parent?.v, item, isFrame, within: parent?.item.module ?? "", ...(isFrame ? {} : UNIT) };
    boxes.push(box);
    if (isFrame) for (const child of item.children) add(child, box);
    else for (const node of item.nodes) unitOf.set(node.node, box);
  }
  for (const child of root.children) add(child, null);

  const edges = new Map();
  for (const node of root.nodes) {
    for (const source of node.inputs.map((name) => state.nodeByName.get(name))) {
      const [from, to] = [unitOf.get(source?.node), unitOf.get(node.node)];
      if (!from || from === to) continue;
      const key = `${from.v} ${to.v}`;
      if (!edges.has(key)) edges.set(key, { v: from.v, w: to.v, from, to, links: [] });
      edges.get(key).links.push([source, node]);
    }
  }
  dagre.layout(boxes, [...edges.values()], SPACING, {});
  for (const box of boxes) Object.assign(box, { left: box.x - box.width / 2, top: box.y - box.height / 2 });
  const points = [...edges.values()].flatMap((edge) => edge.points);
  const width = Math.max(largest(boxes, (box) => box.left + box.width), largest(points, (point) => point.x));
  const height = Math.max(largest(boxes, (box) => box.top + box.height), largest(points, (point) => point.y));
  return { boxes, edges: [...edges.values()], width, height };
}

// Rounded at each bend, and ending in an arrowhead.
function edgePath(points) {
  const [last, before] = [points.at(-1), points.at(-2)];
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    return `Q${point.x},${point.y} ${(point.x + next.x) / 2},${(point.y + next.y) / 2}`;
  });
  const angle = Math.atan2(last.y - before.y, last.x - before.x);
  const barb = (turn) => `${last.x - 7 * Math.cos(angle + turn)},${last.y - 7 * Math.sin(angle + turn)}`;
  return `M${points[0].x},${points[0].y} ${bends.join(" ")} L${last.x},${last.y} M${barb(0.45)} L${last.x},${last.y} L${barb(-0.45)}`;
}
