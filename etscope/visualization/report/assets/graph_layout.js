// Which boxes the graph has for a set of open modules, and where they and their edges go.
//
// Each open module is laid out by itself, and is then one box in the module around it. dagre can lay out nested
// graphs whole, but that takes seconds and lets frames overlap.

import { largest, state } from "./core.js";

const UNIT = { width: 190, height: 40 };
const SPACING = { ranksep: 36, nodesep: 24, edgesep: 12 };
const FRAME = { side: 10, top: 24, bottom: 10 };
const MOST_CHILDREN = 120; // More are split into runs of ops, since layout takes more than linear time.

// What a delegate works out from weights as it loads, such as their dequantization, is no part of a run.
export const isDrawn = (node) => !node.constant || node.backend === "undelegated" || node.sites.length > 0;

// An item is an op, or a group of items: a module, or a run of one module's items.
export function moduleTree(nodes) {
  const root = { module: "", children: [], nodes };
  const groups = new Map([["", root]]);
  for (const node of nodes) {
    let parent = root;
    for (const part of node.module ? node.module.split(".") : []) {
      const module = parent === root ? part : `${parent.module}.${part}`;
      if (!groups.has(module)) {
        groups.set(module, { module, children: [], nodes: [] });
        parent.children.push(groups.get(module));
      }
      parent = groups.get(module);
      parent.nodes.push(node);
    }
    parent.children.push({ node, module: node.module, nodes: [node] });
  }
  // A module that holds just one thing needs no frame of its own.
  const simplified = (item) => (item.children?.length === 1 ? simplified(item.children[0]) : item);
  for (const group of groups.values()) group.children = inRuns(group.module, group.children.map(simplified));
  return root;
}

function inRuns(module, items) {
  if (items.length <= MOST_CHILDREN) return items;
  const length = MOST_CHILDREN / 2;
  const runs = Array.from({ length: Math.ceil(items.length / length) }, (_, number) => {
    const children = items.slice(number * length, (number + 1) * length);
    return { module, part: `part ${number + 1}`, children, nodes: children.flatMap((item) => item.nodes) };
  });
  return inRuns(module, runs);
}

// Units are ops and closed groups, and frames are open groups. Every edge runs from a unit to a unit.
export function layOut(root, open) {
  const boxes = [];
  const unitOf = new Map();
  function add(item, parent) {
    const isFrame = !parent || open.has(item);
    const box = { id: `box${boxes.length}`, item, parent, isFrame, within: parent?.item.module ?? "", ...UNIT };
    boxes.push(box);
    if (isFrame) Object.assign(box, { legs: new Map(), children: item.children.map((child) => add(child, box)) });
    else for (const node of item.nodes) unitOf.set(node.node, box);
    return box;
  }
  const whole = add(root, null);

  const edges = new Map();
  for (const node of root.nodes) {
    for (const source of node.inputs.map((name) => state.nodeByName.get(name))) {
      const [from, to] = [unitOf.get(source?.node), unitOf.get(node.node)];
      if (!from || from === to) continue;
      const key = `${from.id} ${to.id}`;
      if (!edges.has(key)) edges.set(key, { from, to, links: [], legs: legsBetween(from, to) });
      edges.get(key).links.push([source, node]);
    }
  }

  for (const box of boxes.toReversed()) if (box.isFrame) layOutFrame(box);
  for (const box of boxes) {
    box.left = box.parent ? box.parent.left + box.x - box.width / 2 : 0;
    box.top = box.parent ? box.parent.top + box.y - box.height / 2 : 0;
  }
  for (const edge of edges.values()) edge.points = edge.legs.flatMap(pointsOf);
  return { boxes: boxes.slice(1), edges: [...edges.values()], width: whole.width, height: whole.height };
}

// An edge has a leg in each frame that it leaves, one in the frame that holds both ends, and one in each that it
// enters. A leg with no `from` comes in at the frame's top, and one with no `to` goes out at its bottom.
function legsBetween(source, target) {
  const lineage = (box) => (box.parent ? [box, ...lineage(box.parent)] : []);
  const [up, down] = [lineage(source), lineage(target)];
  while (up.at(-1) === down.at(-1)) for (const side of [up, down]) side.pop();
  const leg = (frame, from, to) => {
    const name = `${source.id} ${from?.id} ${to?.id}`; // One value's edges share their way for as long as they can.
    if (!frame.legs.has(name)) frame.legs.set(name, { frame, from, to });
    return frame.legs.get(name);
  };
  return [
    ...up.slice(0, -1).map((box) => leg(box.parent, box, null)),
    leg(up.at(-1).parent, up.at(-1), down.at(-1)),
    ...down
      .slice(0, -1)
      .toReversed()
      .map((box) => leg(box.parent, null, box)),
  ];
}

const knownLayouts = new Map(); // A click changes few frames, and a model's blocks are mostly alike.

function layOutFrame(frame) {
  const legs = [...frame.legs.values()];
  const sizes = frame.children.map(({ width, height, isFrame }) => ({ width, height, isFrame }));
  const links = legs.map((leg) => [leg.from, leg.to].map((box) => frame.children.indexOf(box)));
  const key = JSON.stringify([sizes, links]);
  if (!knownLayouts.has(key)) knownLayouts.set(key, flatLayout(sizes, links));
  const { width, height, centres, routes } = knownLayouts.get(key);
  Object.assign(frame, { width, height });
  for (const [index, child] of frame.children.entries()) Object.assign(child, centres[index]);
  for (const [index, leg] of legs.entries()) leg.points = routes[index];
}

// A link is a pair of places among `sizes`, in which -1 stands for the frame's top or its bottom.
function flatLayout(sizes, links) {
  const graph = new dagre.graphlib.Graph({ multigraph: true }).setGraph({ ...SPACING });
  const boxes = sizes.map((size) => ({ ...size }));
  for (const [index, box] of boxes.entries()) graph.setNode(`box${index}`, box);
  const edges = links.map(([from, to], index) => {
    const [source, target] = [from < 0 ? "top" : `box${from}`, to < 0 ? "bottom" : `box${to}`];
    for (const end of [source, target]) if (!graph.hasNode(end)) graph.setNode(end, { width: 1, height: 1 });
    const edge = { weight: 2 };
    graph.setEdge(source, target, edge, `edge${index}`);
    return edge;
  });
  // Edges that are not drawn keep those two above and below all the rest.
  for (const name of graph.nodes().filter((node) => node.startsWith("box"))) {
    if (graph.hasNode("top") && !graph.inEdges(name).length) graph.setEdge("top", name, {});
    if (graph.hasNode("bottom") && !graph.outEdges(name).length) graph.setEdge(name, "bottom", {});
  }
  dagre.layout(graph);

  // Only a unit has a point where edges meet. At a frame they stay apart, and go on in its own legs.
  const isUnit = (index) => index >= 0 && !sizes[index].isFrame;
  const routes = links.map(([from, to], index) =>
    edges[index].points.slice(isUnit(from) ? 0 : 1, isUnit(to) ? undefined : -1),
  );
  const corners = boxes.flatMap(({ x, y, width, height }) =>
    [-0.5, 0.5].map((side) => ({ x: x + side * width, y: y + side * height })),
  );
  const extent = [...routes.flat(), ...corners];
  const [left, top] = ["x", "y"].map((axis) => extent.reduce((least, point) => Math.min(least, point[axis]), Infinity));
  const inFrame = ({ x, y }) => ({ x: x - left + FRAME.side, y: y - top + FRAME.top });
  return {
    width: largest(extent, (point) => inFrame(point).x) + FRAME.side,
    height: largest(extent, (point) => inFrame(point).y) + FRAME.bottom,
    centres: boxes.map(inFrame),
    routes: routes.map((route) => route.map(inFrame)),
  };
}

const pointsOf = ({ frame, points }) => points.map(({ x, y }) => ({ x: frame.left + x, y: frame.top + y }));

// The path is rounded at each bend, and ends in an arrowhead.
export function edgePath(points) {
  const [last, before] = [points.at(-1), points.at(-2)];
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    return `Q${point.x},${point.y} ${(point.x + next.x) / 2},${(point.y + next.y) / 2}`;
  });
  const angle = Math.atan2(last.y - before.y, last.x - before.x);
  const barb = (turn) => `${last.x - 7 * Math.cos(angle + turn)},${last.y - 7 * Math.sin(angle + turn)}`;
  return `M${points[0].x},${points[0].y} ${bends.join(" ")} L${last.x},${last.y} M${barb(0.45)} L${last.x},${last.y} L${barb(-0.45)}`;
}
