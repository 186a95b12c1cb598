// The comparison with a baseline.

import { change, data, el, isOnClock, notes, number, ofMethod, quiet, rowsOf, shortOp, toneOf } from "./core.js";
import { shortModule, table } from "./table.js";

function comparisonTarget(row) {
  const facts = {
    verdict: row.verdict,
    note: row.change,
    before: row.base_time === null ? null : `${number(row.base_time)} ${row.unit}`,
    after: row.new_time === null ? null : `${number(row.new_time)} ${row.unit}`,
    change: row.ratio === null ? null : `${change(row.ratio)} (${change(row.ratio_low)} to ${change(row.ratio_high)})`,
  };
  return {
    module: row.module,
    sites: row.sites,
    hasOwnFigure: true,
    title: shortOp(row.op ?? row.name),
    facts,
    eventHeading: "In the new capture",
    absence: "It is not in the new capture's runs of this method.",
  };
}

export function comparisonView() {
  const { verdict, sides, lines, rows } = data.diff;
  const difference = (row) => (row.new_time ?? 0) - (row.base_time ?? 0);
  const rank = (row) => ({ regression: 0, improvement: 1, added: 2, removed: 2, inconclusive: 3 })[row.verdict] ?? 4;
  const ranked = ofMethod(rowsOf(rows))
    .filter(isOnClock)
    .sort((a, b) => rank(a) - rank(b) || Math.abs(difference(b)) - Math.abs(difference(a)));
  const columns = [
    ["module", shortModule],
    ["op", (op, row) => shortOp(op ?? row.name)],
    ["base_time", number, "before"],
    ["new_time", number, "after"],
    ["unit"],
    ["ratio", change, "change"],
    ["verdict"],
    ...(ranked.some((row) => row.change) ? [["change", undefined, "note"]] : []),
  ];
  return [
    el("p", { class: toneOf(verdict) }, `Verdict: ${verdict}`),
    el("p", { id: "sides" }, sides),
    lines.map((line) => el("p", {}, line)),
    table(ranked, columns, { id: "diff-table", search: ["module", "name"], target: comparisonTarget }),
    quiet("A layer is also “unchanged” if its change is too small a part of the run to matter."),
    notes(data.diff.notes),
  ];
}
