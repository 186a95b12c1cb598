// Numerics: each checked tensor's error.

import { data, el, largest, legend, moduleName, notes, number, quiet, rowsOf, shortOp, state } from "./core.js";
import { selectable } from "./selection.js";
import { shortModule, table } from "./table.js";

// A checked value may lie a few fused ops after the op that did the work, which is the one that its row names.
export function numericsRows() {
  const section = data.numerics?.[state.method.method];
  if (!section?.rows) return [];
  return rowsOf(section.rows).map((row) => {
    const chain = [state.nodeByValue.get(row.node)];
    while (chain.length < 5) chain.push(state.nodeByName.get(chain.at(-1)?.inputs[0]));
    const node = chain.find((link) => link?.op === row.op && link.module === row.module) ?? chain[0];
    const facts = {
      status: row.status,
      "own SNR": row.local_snr_db === null ? null : `${number(row.local_snr_db)} dB`,
      accumulated: row.snr_db === null ? null : `${number(row.snr_db)} dB`,
      "largest error": number(row.max_abs_error),
    };
    return {
      ...row,
      op_node: node,
      target: { module: row.module, sites: node?.sites ?? [], node, title: shortOp(row.op), facts },
    };
  });
}

function errorChart(rows) {
  const [width, height, left] = [900, 150, 50];
  const x = (index) => left + ((width - left - 8) * (index + 0.5)) / rows.length;
  const y = (decibels) => 8 + height * (1 - (Math.min(Math.max(decibels, -10), 170) + 10) / 180);
  const line = rows.flatMap((row, index) => (row.snr_db === null ? [] : `${x(index)},${y(row.snr_db)}`)).join(" L");
  const dots = rows.map(
    (row, index) =>
      row.local_snr_db !== null &&
      selectable(
        el(
          "circle",
          {
            cx: x(index),
            cy: y(row.local_snr_db),
            r: row.status === "diverged" ? 6 : rows.length > 300 ? 1.6 : 3,
            fill: row.status === "diverged" ? "var(--bad)" : "var(--accent)",
          },
          el("title", {}, `${moduleName(row.module)} ${row.op}: ${number(row.local_snr_db)} dB`),
        ),
        row.target,
        "numerics",
      ),
  );
  const grid = [0, 60, 120, 170].map((level) => [
    el("line", { x1: left, x2: width, y1: y(level), y2: y(level), stroke: "var(--line)" }),
    el("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, level < 170 ? `${level} dB` : "exact"),
  ]);
  return el(
    "svg",
    { viewBox: `0 0 ${width} ${height + 16}`, role: "img", "aria-label": "Signal to noise by layer" },
    grid,
    line && el("path", { d: `M${line}`, fill: "none", stroke: "var(--operator)", "stroke-width": 1.5 }),
    dots,
  );
}

function valueChart(points) {
  const finite = points.filter(({ reference, runtime }) =>
    [reference, runtime].every((value) => value !== null && Math.abs(value) < 1e300),
  );
  const reach = largest(finite, (point) => Math.max(Math.abs(point.reference), Math.abs(point.runtime))) || 1;
  return [
    el("h3", {}, `Runtime (up) against reference (across), from ${number(-reach)} to ${number(reach)}`),
    el(
      "svg",
      { width: 260, height: 260, viewBox: "-130 -130 260 260", id: "values" },
      el("line", { x1: -125, y1: 125, x2: 125, y2: -125, stroke: "var(--line)" }),
      finite.map((point) =>
        el("circle", {
          cx: (125 * point.reference) / reach,
          cy: (-125 * point.runtime) / reach,
          r: 1.5,
          fill: "var(--accent)",
          opacity: 0.5,
        }),
      ),
    ),
  ];
}

export function numericsView() {
  const section = data.numerics[state.method.method];
  if (!section?.rows) return quiet(section?.headline ?? "The trace has no tensors of this method.");
  const rows = numericsRows();
  const columns = [
    ["module", shortModule],
    ["op", shortOp],
    ["origin"],
    ["max_abs_error", number],
    ["snr_db", number, "accumulated dB"],
    ["local_snr_db", number, "own dB"],
    ["status"],
  ];
  const rank = (row) => ({ diverged: 0, match: 2 })[row.status] ?? 1;
  return [
    el("p", { class: { match: "good", diverged: "bad" }[section.verdict] }, section.headline),
    !!section.cause && el("p", { id: "cause" }, section.cause),
    errorChart(rows),
    legend([
      ["the op's own signal to noise", "var(--accent)"],
      ["accumulated, in running order", "var(--operator)"],
    ]),
    table(
      [...rows].sort((a, b) => rank(a) - rank(b)),
      columns,
      { id: "numerics-table", search: ["module"], target: (row) => row.target },
    ),
    section.values && valueChart(rowsOf(section.values)),
    notes(section.notes),
  ];
}
