// The icicle and the timeline: boxes in lanes, along an axis that can be zoomed.

import {
  allEvents,
  button,
  el,
  heat,
  inside,
  largest,
  legend,
  listen,
  moduleName,
  number,
  ownName,
  percent,
  quiet,
  rowsOf,
  shortOp,
  state,
  totalShare,
} from "./core.js";
import { eventTarget, isSelected, markedModules, moduleTarget, roving, selectable } from "./selection.js";

const LANE = 24;
const LETTER_PIXELS = 6.9;
const FINEST = 4000; // A box under this part of the view is left out, unless it is selected.

// Return the longest of a box's labels that fits, or else cut its shortest.
function fitting(labels, pixels) {
  const room = Math.floor(pixels / LETTER_PIXELS) - 1;
  return labels.find((label) => label.length <= room) ?? (room >= 4 ? `${labels.at(-1).slice(0, room - 1)}…` : "");
}

function drawBoxes(canvas, boxes, [from, to], focused) {
  const pixels = document.getElementById("main").clientWidth - 34;
  const visible = boxes.filter(
    (box) =>
      box.start <= to && box.start + box.width >= from && (box.width > (to - from) / FINEST || isSelected(box.target)),
  );
  canvas.replaceChildren(
    ...visible.flatMap((box) => {
      const left = Math.max(box.start, from);
      const width = (Math.min(box.start + box.width, to) - left) / (to - from);
      if (box.width && width < 1e-9) return [];
      const style = `left:min(${(100 * (left - from)) / (to - from)}%, 100% - 6px);width:${100 * width}%;top:${box.lane * LANE}px;background:${box.colour}`;
      const node = el(
        "button",
        { type: "button", class: width > 0.004 ? "box wide" : "box", style, title: box.title, "aria-label": box.title },
        fitting(box.labels, width * pixels),
      );
      return selectable(node, box.target, canvas.id, box.onChosen);
    }),
  );
  canvas.style.height = `${(largest(boxes, (box) => box.lane) + 1) * LANE}px`;
  roving(canvas, focused);
}

// A box of a module is marked for whatever it holds the time of.
function moduleBoxTargets(modules) {
  const drawn = new Set(modules);
  const marked = new WeakMap();
  const isMarked = (module, chosen) =>
    (marked.get(chosen) ?? marked.set(chosen, markedModules(chosen, drawn)).get(chosen)).has(module);
  return (module, target = moduleTarget(module)) => ({ ...target, isSelected: (chosen) => isMarked(module, chosen) });
}

export function icicleView() {
  const spans = rowsOf(state.clock.icicle);
  if (!spans.length)
    return quiet(
      allEvents.some((event) => event.module !== null)
        ? "No time here belongs to a module."
        : "Modules need the ETRecord.",
    );
  const totals = new Map(rowsOf(state.clock.modules).map((row) => [row.module, row]));
  const calls = new Map(
    state.events
      .filter((event) => event.call && event.call.row !== event.module)
      .map((event) => [event.call.row, event]),
  );
  const hottest = largest(spans, (span) => totals.get(span.module).typical_time) || 1;
  const targetOf = moduleBoxTargets(spans.map((span) => span.module));
  const canvas = el("div", { class: "canvas", id: "icicle-boxes" });
  const where = el("span", { class: "quiet", id: "icicle-zoom" });
  const boxes = spans.map((span) => {
    const row = totals.get(span.module);
    const title = `${moduleName(span.module)}: ${number(row.typical_total_time)} ${row.unit}, ${percent(totalShare(row))}`;
    const call = calls.get(span.module);
    const withShare = `${ownName(span.module)} · ${percent(totalShare(row))}`;
    const labels = [
      ...(call?.call.briefly ? [`${withShare}: ${call.call.briefly}`] : []),
      withShare,
      ownName(span.module),
      span.module.split(".").pop(),
    ];
    const target = targetOf(span.module, call && eventTarget(call));
    return {
      ...span,
      lane: span.depth,
      colour: heat(row.typical_time / hottest),
      title,
      labels,
      target,
      onChosen: () => zoom(span, target),
    };
  });
  let shown;
  function zoom(span, focused) {
    shown = span;
    where.textContent = `${moduleName(span.module)}, in a typical run. Choose a module to zoom in. What is left open under one is its own time, and makes it darker.`;
    drawBoxes(canvas, boxes, [span.start, span.start + (span.width || 1)], focused && ((target) => target === focused));
  }
  listen(canvas, (origin) => {
    if (origin === canvas.id) return;
    const marked = boxes.filter((box) => isSelected(box.target));
    const holdsAll = (span) => marked.every((box) => inside(box.module, span.module));
    // Zoom out to the innermost module that holds both what was shown and the selection.
    zoom(holdsAll(shown) ? shown : spans.findLast((span) => inside(shown.module, span.module) && holdsAll(span)));
  });
  zoom(spans[0]);
  return [
    el(
      "div",
      { class: "tools" },
      button("Zoom out", () => zoom(spans[0])),
      where,
    ),
    canvas,
  ];
}

function timelineBoxes({ unit, ...timeline }) {
  const steps = rowsOf(timeline.events);
  const spans = rowsOf(timeline.modules);
  const isKernel = (step) => step.level === "kernel";
  const lanes = steps.some(isKernel) && !steps.every(isKernel) ? 2 : 1;
  const stepBoxes = steps.map((step) => {
    const event = state.eventBySite.get(step.site);
    const text = shortOp(event.op ?? (event.kind === "delegate" ? event.backend : event.name));
    const labels = event.call?.briefly ? [`${event.call.label}: ${event.call.briefly}`, event.call.label] : [text];
    const title = `${moduleName(event.module)} ${event.name}: ${number(step.duration)} ${unit}`;
    return {
      start: step.start,
      width: step.duration,
      lane: isKernel(step) ? lanes - 1 : 0,
      colour: `var(--${event.kind})`,
      labels,
      title,
      target: eventTarget(event),
    };
  });
  const spanBoxes = spans.map((span) => {
    const target = {
      ...moduleTarget(span.module),
      isSelected: (chosen) => !!chosen.isModule && chosen.module === span.module,
    };
    return {
      ...span,
      lane: span.depth + lanes,
      colour: "var(--module)",
      labels: [ownName(span.module), span.module.split(".").pop()],
      title: span.module,
      target,
    };
  });
  return [...stepBoxes, ...spanBoxes];
}

export function timelineView() {
  const { run, unit } = state.clock.timeline;
  const boxes = timelineBoxes(state.clock.timeline);
  if (!boxes.length) return quiet("The trace times only whole runs.");
  const end = largest(boxes, (box) => box.start + box.width) || 1;
  const canvas = el("div", { class: "canvas", id: "timeline-boxes" });
  const axis = el("div", { class: "axis quiet", id: "timeline-axis" });
  let [from, to] = [0, end];

  function show(start, width) {
    width = Math.min(Math.max(width, end / 1e5), end);
    from = Math.min(Math.max(start, 0), end - width);
    to = from + width;
    drawBoxes(canvas, boxes, [from, to]);
    const digits = Math.max(0, 2 - Math.floor(Math.log10(width)));
    axis.replaceChildren(
      ...[0, 0.25, 0.5, 0.75, 1].map((part) => el("span", {}, `${(from + part * width).toFixed(digits)} ${unit}`)),
    );
  }
  // A module may have a stray op far from its main stretch, so the widest box stands for the selection.
  const selectedBox = () =>
    boxes.filter((box) => isSelected(box.target)).reduce((a, b) => (a && a.width >= b.width ? a : b), null);
  const centreOn = (box, width) => show((box ? box.start + box.width / 2 : (from + to) / 2) - width / 2, width);
  const zoom = (factor) => centreOn(selectedBox(), (to - from) * factor);
  const pan = (part) => show(from + (to - from) * part, to - from);

  canvas.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, width } = canvas.getBoundingClientRect();
      const [factor, offset] = [event.deltaY > 0 ? 1.3 : 1 / 1.3, ((event.clientX - left) / width) * (to - from)];
      show(from + offset * (1 - factor), (to - from) * factor);
    },
    { passive: false },
  );
  listen(canvas, (origin) => {
    if (origin === canvas.id) return;
    const box = selectedBox();
    if (box && (box.start < from || box.start + box.width > to)) centreOn(box, Math.max(to - from, 1.2 * box.width));
    else show(from, to - from);
  });
  show(0, end);
  return [
    el(
      "div",
      { class: "tools" },
      button("Zoom in", () => zoom(0.4)),
      button("Zoom out", () => zoom(2.5)),
      button("Earlier", () => pan(-0.5)),
      button("Later", () => pan(0.5)),
      el("span", { class: "quiet" }, `Run ${run}, a median one. Ctrl and the wheel zoom too.`),
    ),
    canvas,
    axis,
    legend([
      ["delegate call", "var(--delegate)"],
      ["kernel", "var(--kernel)"],
      ["operator", "var(--operator)"],
      ["framework", "var(--framework)"],
      ["module", "var(--module)"],
    ]),
  ];
}
