// Memory by kind, each arena's plan, what is alive at its peak, and the weights.

import {
  bytes,
  data,
  el,
  largest,
  legend,
  moduleName,
  notes,
  percent,
  quiet,
  rowsOf,
  shortOp,
  state,
  sum,
  whole,
} from "./core.js";
import { moduleTarget, roving, selectable } from "./selection.js";
import { tile } from "./summary.js";
import { shortModule, table } from "./table.js";

// A delegate's call makes several tensors, and each is one of its kernels' results.
function tensorTarget(tensor) {
  const isMade = tensor.role !== "input" && tensor.role !== "state";
  const events = isMade
    ? state.events.filter((event) => event.instruction === tensor.first_instruction && event.kind !== "framework")
    : [];
  const kernels = events.filter(
    (event) => event.kind === "kernel" && event.module === tensor.module && event.op === tensor.op,
  );
  const makers = kernels.length === 1 ? kernels : events.filter((event) => event.kind !== "kernel").slice(0, 1);
  const facts = {
    role: tensor.role,
    size: bytes(tensor.bytes),
    place: `arena ${tensor.arena}, offset ${whole(tensor.offset)}`,
    alive: `instructions ${tensor.first_instruction} to ${tensor.last_instruction}`,
    "made by": isMade ? shortOp(tensor.op) : null,
  };
  const absence = isMade
    ? "The trace has no event for the op that makes it."
    : "No op makes it: it is there before the run begins.";
  const target = {
    module: tensor.module,
    sites: makers.map((event) => event.site),
    title: tensor.tensor,
    facts,
    tensor,
    eventHeading: "The event that makes it",
    absence,
  };
  return {
    ...target,
    isSelected: (chosen) =>
      chosen.tensor ? chosen.tensor === tensor : target.sites.some((site) => chosen.sites.has(site)),
  };
}

function arenaMap(arena, tensors) {
  const last = largest(tensors, (tensor) => tensor.last_instruction) + 1;
  const [width, height, left] = [900, tensors.length > 5 ? 200 : 60, 64];
  const x = (instruction) => left + ((width - left) * instruction) / last;
  const y = (offset) => 8 + height * (1 - offset / (arena.bytes || 1));
  const boxes = tensors.map((tensor) =>
    selectable(
      el(
        "rect",
        {
          x: x(tensor.first_instruction),
          y: y(tensor.offset + tensor.bytes),
          width: x(tensor.last_instruction + 1) - x(tensor.first_instruction),
          height: Math.max(y(0) - y(tensor.bytes), 0.5),
          fill: tensor.at_peak ? "var(--operator)" : "var(--kernel)",
          stroke: "var(--card)",
          "stroke-width": last < 150 ? 0.6 : 0,
        },
        el(
          "title",
          {},
          `${moduleName(tensor.module)} ${tensor.op ?? tensor.role}: ${tensor.tensor}, ${bytes(tensor.bytes)}`,
        ),
      ),
      tensor.target,
      "memory",
    ),
  );
  const labels = [0, 0.5, 1].map((part) => [
    el(
      "text",
      { x: left - 6, y: y(part * arena.bytes) + 4, "text-anchor": "end" },
      bytes(Math.round(part * arena.bytes)),
    ),
    last > 2 * part &&
      el(
        "text",
        { x: x(part * last), y: height + 24, "text-anchor": ["start", "middle", "end"][2 * part] },
        `instruction ${Math.min(Math.floor(part * last), last - 1)}`,
      ),
  ]);
  const map = el(
    "svg",
    { class: "arena", viewBox: `0 0 ${width} ${height + 30}` },
    el("rect", { x: left, y: 8, width: width - left, height, fill: "var(--page)" }),
    boxes,
    labels,
  );
  roving(map);
  return [
    el(
      "p",
      {},
      `Arena ${arena.arena}: ${bytes(arena.bytes)} planned, ${bytes(arena.peak_bytes)} alive at the peak (instruction ${arena.peak_instruction}).`,
    ),
    map,
  ];
}

export function memoryView() {
  const memory = data.memory[state.method.method];
  if (!memory) return quiet("The program has no such method.");
  const tensors = rowsOf(memory.tensors);
  for (const tensor of tensors) tensor.target = tensorTarget(tensor);
  const peakColumns = [
    ["module", shortModule],
    ["op", shortOp],
    ["tensor"],
    ["role"],
    ...(memory.arenas.length > 1 ? [["arena"]] : []),
    ["bytes", bytes, "size"],
  ];
  const weightColumns = [["module", shortModule], ["stored_in"], ["bytes", bytes, "size"], ["share", percent]];
  const weightTarget = (row) =>
    row.module === null
      ? { module: null, sites: [], title: "Weights of no known layer", facts: { size: bytes(row.bytes) }, absence: " " }
      : moduleTarget(row.module);
  return [
    el(
      "div",
      { class: "tiles", id: "memory-kinds" },
      memory.kinds.map((row) =>
        tile(row.kind === "measured" ? "measured growth of the process" : row.kind, bytes(row.bytes)),
      ),
    ),
    memory.arenas.map((arena) =>
      arenaMap(
        arena,
        tensors.filter((tensor) => tensor.arena === arena.arena),
      ),
    ),
    tensors.length > 0 && [
      legend([
        ["alive at the peak", "var(--operator)"],
        ["other tensors", "var(--kernel)"],
      ]),
      el("h3", {}, "Alive at the peak"),
      table(
        tensors.filter((tensor) => tensor.at_peak),
        peakColumns,
        { id: "peak-table", sort: "bytes", target: (tensor) => tensor.target },
      ),
    ],
    memory.weights.length > 0 && [
      el("h3", {}, `Weights: ${bytes(sum(memory.weights, (row) => row.bytes))}`),
      table(memory.weights, weightColumns, { id: "weight-table", sort: "bytes", target: weightTarget }),
    ],
    notes(memory.notes),
  ];
}
