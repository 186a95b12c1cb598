// The icicle and the timeline: boxes in lanes, along an axis that can be zoomed.
const LANE = 24;
const LETTER_PERCENT = 0.7; // Of a view's usual width.

// The longest of a box's labels that fits, else its shortest, cut.
function fitting(labels, width) {
  const room = Math.floor(width / LETTER_PERCENT) - 1;
  return labels.find((label) => label.length <= room) ?? (room >= 4 ? `${labels.at(-1).slice(0, room - 1)}…` : "");
}

function drawBoxes(canvas, boxes, [from, to], focused) {
  const visible = boxes.filter((box) => box.start < to && box.start + box.width > from && box.width > (to - from) / 4000);
  canvas.replaceChildren(...visible.map((box) => {
    const left = Math.max(box.start, from);
    const width = (100 * (Math.min(box.start + box.width, to) - left)) / (to - from);
    const style = `left:${(100 * (left - from)) / (to - from)}%;width:${width}%;top:${box.lane * LANE}px;background:${box.colour}`;
    const node = el("button", { type: "button", class: width > 0.4 ? "box wide" : "box", style, title: box.title, "aria-label": box.title }, fitting(box.labels, width));
    return selectable(node, box.target, canvas.id, box.then);
  }));
  canvas.style.height = `${(largest(boxes, (box) => box.lane) + 1) * LANE}px`;
  roving(canvas, focused);
}

function icicleView() {
  const spans = rowsOf(state.clock.icicle);
  if (!spans.length) return el("p", { class: "quiet" }, events.some((event) => event.module !== null) ? "No time here belongs to a module." : "Modules need the ETRecord.");
  const totals = new Map(rowsOf(state.clock.modules).map((row) => [row.module, row]));
  const calls = new Map(ofMethod(events).filter((event) => event.call && event.call.row !== event.module).map((event) => [event.call.row, event]));
  const hottest = largest(spans, (span) => totals.get(span.module).self_time) || 1;
  const canvas = el("div", { class: "canvas", id: "icicle-boxes" });
  const where = el("span", { class: "quiet", id: "icicle-zoom" });
  const boxes = spans.map((span) => {
    const row = totals.get(span.module);
    const title = `${moduleName(span.module)}: ${number(row.total_time)} ${row.unit}, ${percent(row.total_share)}`;
    const call = calls.get(span.module);
    const withShare = `${ownName(span.module)} · ${percent(row.total_share)}`;
    const labels = [...(call?.call.briefly ? [`${withShare}: ${call.call.briefly}`] : []), withShare, ownName(span.module), span.module.split(".").pop()];
    return { ...span, lane: span.depth, colour: heat(row.self_time / hottest), title, labels, target: call ?? { module: span.module }, then: () => zoom(span, true) };
  });
  function zoom(span, focus) {
    where.textContent = `Showing ${moduleName(span.module)}. Choose a module to zoom in; darker means more time in the module itself.`;
    drawBoxes(canvas, boxes, [span.start, span.start + (span.width || 1)], focus && ((target) => target.module === span.module));
  }
  zoom(spans[0]);
  return [el("div", { class: "tools" }, el("button", { type: "button", onclick: () => zoom(spans[0]) }, "Zoom out"), where), canvas];
}

function timelineView() {
  const { run, unit, ...timeline } = state.clock.timeline;
  const steps = rowsOf(timeline.events);
  if (!steps.length) return el("p", { class: "quiet" }, "The trace times only whole runs.");
  const eventBySite = new Map(ofMethod(events).map((event) => [event.site, event]));
  const isKernel = (step) => step.level === "kernel";
  const lanes = steps.some(isKernel) && !steps.every(isKernel) ? 2 : 1;
  const boxes = [
    ...steps.map((step) => {
      const event = eventBySite.get(step.site);
      const text = shortOp(event.op ?? (event.kind === "delegate" ? event.backend : event.name));
      return { start: step.start, width: step.duration, lane: isKernel(step) ? lanes - 1 : 0, colour: `var(--${event.kind})`, labels: event.call?.briefly ? [`${event.call.label}: ${event.call.briefly}`, event.call.label] : [text], title: `${moduleName(event.module)} ${event.name}: ${number(step.duration)} ${unit}`, target: event };
    }),
    ...rowsOf(timeline.modules).map((span) => ({ ...span, lane: span.depth + lanes, colour: "var(--module)", labels: [ownName(span.module), span.module.split(".").pop()], title: span.module, target: { module: span.module } })),
  ];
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
    axis.replaceChildren(...[0, 0.25, 0.5, 0.75, 1].map((part) => el("span", {}, `${(from + part * width).toFixed(digits)} ${unit}`)));
  }
  function zoom(factor, around) {
    const chosen = boxes.find((box) => isSelected(box.target));
    const centre = around ?? (chosen ? chosen.start + chosen.width / 2 : (from + to) / 2);
    show(centre - (around === undefined ? (to - from) / 2 : centre - from) * factor, (to - from) * factor);
  }
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, width } = canvas.getBoundingClientRect();
    zoom(event.deltaY > 0 ? 1.3 : 1 / 1.3, from + ((event.clientX - left) / width) * (to - from));
  }, { passive: false });
  const button = (text, onclick) => el("button", { type: "button", onclick }, text);
  show(0, end);
  return [
    el("div", { class: "tools" }, button("Zoom in", () => zoom(0.4)), button("Zoom out", () => zoom(2.5)), button("Earlier", () => show(from - (to - from) / 2, to - from)),
      button("Later", () => show(from + (to - from) / 2, to - from)), el("span", { class: "quiet" }, `Run ${run}, a median one. Ctrl and the wheel zoom too.`)),
    canvas, axis, legend([["delegate call", "var(--delegate)"], ["kernel", "var(--kernel)"], ["operator", "var(--operator)"], ["framework", "var(--framework)"], ["module", "var(--module)"]]),
  ];
}
