// The panel that describes the selected layer.
function stackView(stack) {
  const frames = [...stack.matchAll(/File "([^"\n]*)", line (\d+), in (.*)(?:\n(?! *File ") *(.*))?/g)];
  return el("pre", {}, frames.length ? frames.map(([, file, line, name, code]) => [el("b", { title: file }, `${fileAndLine(file)}:${line}`), ` ${name}\n`, code && `  ${code}\n`]) : stack);
}

function showDetails() {
  const panel = document.getElementById("details");
  const chosen = state.selection;
  const own = chosen ? ofMethod(events).filter((event) => isSelected(event) || (chosen.site === null && chosen.module === "" && event.module !== null)) : [];
  if (!chosen) return panel.replaceChildren(el("h2", {}, "Layer"), el("p", { class: "quiet" }, "Choose a layer in any view to see it in all of them, with its shapes and stack trace. Tab moves between views, the arrow keys within one, Enter chooses and Escape clears."));
  const heading = el("h2", {}, (own.length === 1 && own[0].call?.label) || moduleName(chosen.module) || own[0]?.name || "No layer");
  const holder = chosen.module && ofMethod(events).find((event) => event.call?.holds?.split(", ").some((held) => inside(held, chosen.module)));
  const absence = holder ? `it is inside ${holder.call.label}, which logs no layers` : "it was fused into another, or does no work at run time";
  if (!own.length) return panel.replaceChildren(heading, el("p", { class: "quiet" }, `No event has this layer's time: ${absence}.`));
  const clock = own.some(isOnClock) ? state.clock.clock : own[0].clock;
  const timed = own.filter((event) => event.clock === clock);
  const main = timed.reduce((a, b) => (b.self_time > a.self_time ? b : a));
  const total = (field) => timed.reduce((sum, event) => sum + event[field], 0);
  const facts = {
    op: main.op, fused: shortOp(main.fused), event: main.name, backend: main.backend, instruction: main.instruction, role: main.role, "self time": `${number(main.self_time)} ${main.unit} (${percent(main.share)})${onClock(clock)}`, holds: main.call?.holds ?? null,
    "per call": `p50 ${number(main.p50)}, p90 ${number(main.p90)} ${main.unit}`, calls: number0(main.calls), inputs: main.inputs, outputs: main.outputs, source: fileAndLine(main.source), attribution: main.attribution,
  };
  panel.replaceChildren(...el("div", {}, heading,
    timed.length > 1 && [el("p", {}, `${number(total("self_time"))} ${main.unit} (${percent(total("share"))}) in ${timed.length} events`), el("h3", {}, `The costliest, in ${moduleName(main.module) || "no module"}`)],
    el("dl", {}, Object.entries(facts).filter(([, value]) => value !== null && value !== "").map(([name, value]) => [el("dt", {}, name), el("dd", {}, `${value}`)])),
    data.stacks[main.stack] && [el("h3", {}, "Stack trace"), stackView(data.stacks[main.stack])]).childNodes);
}
