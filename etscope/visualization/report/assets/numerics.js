// Numerics, and the comparison with a baseline.
function errorChart(rows) {
  const [width, height, left] = [900, 150, 50];
  const x = (index) => left + ((width - left - 8) * (index + 0.5)) / rows.length;
  const y = (decibels) => 8 + height * (1 - (Math.min(Math.max(decibels, -10), 170) + 10) / 180);
  const line = rows.flatMap((row, index) => (row.snr_db === null ? [] : `${x(index)},${y(row.snr_db)}`)).join(" L");
  const dots = rows.map((row, index) => row.local_snr_db !== null && selectable(
    el("circle", { cx: x(index), cy: y(row.local_snr_db), r: row.status === "diverged" ? 6 : rows.length > 300 ? 1.6 : 3, fill: row.status === "diverged" ? "var(--bad)" : "var(--accent)" },
      el("title", {}, `${moduleName(row.module)} ${row.op}: ${number(row.local_snr_db)} dB`)), row, "numerics"));
  const grid = [0, 60, 120, 170].map((level) => [el("line", { x1: left, x2: width, y1: y(level), y2: y(level), stroke: "var(--line)" }), el("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, level < 170 ? `${level} dB` : "exact")]);
  return el("svg", { viewBox: `0 0 ${width} ${height + 16}`, role: "img", "aria-label": "Signal to noise by layer" }, grid, line && el("path", { d: `M${line}`, fill: "none", stroke: "var(--operator)", "stroke-width": 1.5 }), dots);
}

function valueChart(points) {
  const finite = points.filter(({ reference, runtime }) => [reference, runtime].every((value) => value !== null && Math.abs(value) < 1e300));
  const reach = largest(finite, (point) => Math.max(Math.abs(point.reference), Math.abs(point.runtime))) || 1;
  return [el("h3", {}, `Runtime (up) against reference (across), from ${number(-reach)} to ${number(reach)}`),
    el("svg", { width: 260, height: 260, viewBox: "-130 -130 260 260", id: "values" }, el("line", { x1: -125, y1: 125, x2: 125, y2: -125, stroke: "var(--line)" }),
      finite.map((point) => el("circle", { cx: (125 * point.reference) / reach, cy: (-125 * point.runtime) / reach, r: 1.5, fill: "var(--accent)", opacity: 0.5 })))];
}

function numericsView() {
  const rows = ofMethod(rowsOf(data.numerics.rows));
  const columns = [["module", shortModule], ["op", shortOp], ["origin"], ["max_abs_error", number], ["snr_db", number, "accumulated dB"], ["local_snr_db", number, "own dB"], ["status"]];
  return [
    el("p", { class: data.numerics.verdict === "match" ? "good" : "bad" }, data.numerics.headline),
    errorChart(rows), legend([["the op's own signal to noise", "var(--accent)"], ["accumulated, in running order", "var(--operator)"]]),
    table([...rows].sort((a, b) => (a.status === "match") - (b.status === "match")), columns, { id: "numerics-table" }),
    data.numerics.values && valueChart(rowsOf(data.numerics.values)), notes(data.numerics.notes),
  ];
}

function comparisonView() {
  const { verdict, lines, rows } = data.diff;
  const change = (ratio) => (ratio === null ? "" : `${ratio < 1 ? "" : "+"}${Math.round(100 * (ratio - 1))}%`);
  const columns = [["module", shortModule], ["op", (op, row) => shortOp(op ?? row.name)], ["base_time", number, "before"], ["new_time", number, "after"], ["unit"], ...(hasSeveralClocks() ? [["clock"]] : []), ["ratio", change, "change"], ["adjusted_ratio", change, "less drift"], ["verdict"], ["change", undefined, "note"]];
  return [el("p", { class: { regression: "bad", improvement: "good" }[verdict] }, `Verdict: ${verdict}`), lines.map((line) => el("p", {}, line)), table(ofMethod(rowsOf(rows)), columns, { id: "diff-table" }), notes(data.diff.notes)];
}
