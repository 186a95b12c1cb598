// The panel that describes the selection: the thing itself, its time, and its neighbours in the graph.

import {
  button,
  counted,
  data,
  el,
  fileAndLine,
  inside,
  isOnClock,
  moduleName,
  number,
  onClock,
  percent,
  quiet,
  shortOp,
  state,
  sum,
  tail,
  whole,
} from "./core.js";
import { placeOf } from "./graph.js";
import { isDrawn } from "./graph_layout.js";
import { eventTarget, nodeTarget, select } from "./selection.js";

const MOST_LISTED = 12;

function stackView(stack) {
  const frames = [...stack.matchAll(/File "([^"\n]*)", line (\d+), in (.*)(?:\n(?! *File ") *(.*))?/g)];
  const lines = frames.map(([, file, line, name, code]) => [
    el("b", { title: file }, `${fileAndLine(file)}:${line}`),
    ` ${name}\n`,
    code && `  ${code}\n`,
  ]);
  return el("pre", {}, frames.length ? lines : stack);
}

function factList(facts) {
  const known = Object.entries(facts).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return (
    known.length > 0 &&
    el(
      "dl",
      {},
      known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, `${value}`)]),
    )
  );
}

function linkList(heading, id, items, label, target) {
  if (!items.length) return null;
  const links = items.slice(0, MOST_LISTED).map((item) =>
    el(
      "li",
      {},
      button(label(item), () => select(target(item), "details")),
    ),
  );
  return [
    el("h3", {}, heading),
    el(
      "ul",
      { id },
      links,
      items.length > MOST_LISTED && el("li", { class: "quiet" }, `and ${items.length - MOST_LISTED} more`),
    ),
  ];
}

function timeFacts(events) {
  const [{ unit, clock }] = events;
  return {
    typical: `${number(sum(events, (event) => event.typical_time))} ${unit}, ${percent(sum(events, (event) => event.typical_share))} of a run${onClock(clock)}`,
    mean: `${number(sum(events, (event) => event.self_time))} ${unit}`,
  };
}

function eventDetails(event, withTimes) {
  const times = withTimes && {
    ...timeFacts([event]),
    "per call": `p50 ${number(event.p50)}, p90 ${number(event.p90)} ${event.unit}`,
    calls: whole(event.calls),
  };
  return [
    factList({
      op: shortOp(event.op),
      fused: shortOp(event.fused),
      event: event.name,
      backend: event.backend,
      instruction: event.instruction,
      role: event.role,
      ...times,
      holds: event.call?.holds,
      inputs: event.inputs,
      outputs: event.outputs,
      source: fileAndLine(event.source),
      attribution: event.attribution,
    }),
    data.stacks[event.stack] && [el("h3", {}, "Stack trace"), stackView(data.stacks[event.stack])],
  ];
}

function timeDetails(chosen, events) {
  if (!events.length) {
    const holder = state.events.find(
      (event) =>
        event.call &&
        (chosen.node
          ? event.instruction === chosen.node.delegate
          : chosen.module && event.call.holds?.split(", ").some((held) => inside(held, chosen.module))),
    );
    if (holder) return quiet(`It has no time of its own: it is inside ${holder.call.label}, which logs no layers.`);
    return quiet(chosen.absence ?? "No event has its time: it was fused into another op, or does no work at run time.");
  }
  const clock = events.some(isOnClock) ? state.clock.clock : events[0].clock;
  const withTimes = !chosen.hasOwnFigure;
  const share = (event) => event.typical_share;
  const timed = events.filter((event) => event.clock === clock).sort((a, b) => share(b) - share(a));
  const isFused = chosen.node?.is_fused || (chosen.isModule && !inside(timed[0].module, chosen.module));
  const heading = isFused ? `Fused into a kernel of ${moduleName(timed[0].module)}` : chosen.eventHeading;
  if (timed.length === 1) return [heading && el("h3", {}, heading), eventDetails(timed[0], withTimes)];
  const label = (event) =>
    `${withTimes ? percent(share(event)) : ""} ${shortOp(event.op ?? event.name)} ${event.module === chosen.module ? "" : tail(moduleName(event.module), 30)}`;
  return [
    isFused && el("h3", {}, heading),
    withTimes && factList(timeFacts(timed)),
    linkList(counted(timed.length, "event"), "selected-events", timed, label, eventTarget),
  ];
}

// The graph's ops that the selection stands for, and those outside it that feed them or use their results.
export function neighbourhood(chosen) {
  const isChosen = (node) =>
    chosen.node
      ? node === chosen.node
      : chosen.isModule
        ? inside(node.module, chosen.module)
        : node.sites.some((site) => chosen.sites.has(site));
  const members = new Set(state.nodes.filter(isChosen));
  const feeders = (node) => node.inputs.map((name) => state.nodeByName.get(name)).filter(Boolean);
  const inputs = [...new Set([...members].flatMap(feeders))].filter((node) => !members.has(node) && isDrawn(node));
  const users = state.nodes.filter((node) => !members.has(node) && feeders(node).some((feeder) => members.has(feeder)));
  return { members, inputs, users };
}

export function showDetails() {
  const panel = document.getElementById("details");
  const chosen = state.selection;
  panel.classList.toggle("empty", !chosen);
  panel.scrollTop = 0;
  if (!chosen) {
    const help =
      "Choose a layer in any view to see it in all of them, with its shapes and stack trace. Tab moves between views, the arrow keys within one, Enter chooses and Escape clears.";
    return panel.replaceChildren(el("h2", {}, "Layer"), quiet(help));
  }
  const events = state.events.filter((event) => chosen.sites.has(event.site));
  const lone = !chosen.isModule && events.length === 1 ? events[0] : null;
  const place = moduleName(chosen.module);
  const title = chosen.title ?? lone?.call?.label ?? (lone && shortOp(lone.op ?? lone.name));
  const { inputs, users } = neighbourhood(chosen);
  const label = (node) => `${shortOp(node.op)} ${tail(moduleName(node.module), 30)}`;
  const facts = chosen.facts ?? (chosen.node && { result: chosen.node.outputs, runs: placeOf([chosen.node]) });
  panel.replaceChildren(
    ...el(
      "div",
      {},
      el(
        "h2",
        {},
        ([title, place].filter(Boolean).join(" in ") || "No layer").split(/(?<=\.)/).map((part) => [part, el("wbr")]),
      ),
      facts && factList(facts),
      timeDetails(chosen, events),
      linkList("Inputs", "selected-inputs", inputs, label, nodeTarget),
      linkList("Users", "selected-users", users, label, nodeTarget),
    ).childNodes,
  );
}
