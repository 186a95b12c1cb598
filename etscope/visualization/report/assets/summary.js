// The summary and the findings.

import {
  bytes,
  counted,
  data,
  el,
  fileAndLine,
  largest,
  legend,
  moduleName,
  notes,
  number,
  ofMethod,
  onClock,
  percent,
  quiet,
  rowsOf,
  shortOp,
  state,
  toneOf,
  whole,
} from "./core.js";
import { showPart } from "./page.js";
import { moduleTarget, selectable } from "./selection.js";
import { table } from "./table.js";

export const tile = (name, value) => el("div", {}, el("span", { class: "quiet" }, name), el("b", {}, value));

// Every method and phase, beside the one that is shown.
function partsTable() {
  const columns = [
    ["label", undefined, "method"],
    ["runs", whole],
    ["p50", number, "median"],
    ["total_time", number, "mean"],
    ["unit"],
  ];
  if (data.methods.some((part) => part.tokens_per_second !== null))
    columns.push(["tokens_per_second", number, "tokens a second"]);
  return table(data.methods, columns, { id: "part-table" });
}

// A language model's time in attention, MLP and the rest. Each phase has a column of times and one of shares.
function splitTable({ heading, columns }) {
  const { layer, source, ...figures } = columns;
  const shown = [
    ["layer"],
    ...Object.keys(figures).map((field) => [field, field.endsWith("%") ? percent : number]),
    ["source", fileAndLine],
  ];
  return [el("h3", {}, heading), table(rowsOf(columns), shown, { id: "split-table" })];
}

function verdictLinks() {
  const diverged = Object.entries(data.numerics ?? {}).filter(([, section]) => section.verdict === "diverged");
  const ofWhich = (method) => (Object.keys(data.numerics).length > 1 ? ` of ${method}` : "");
  const open = (method) => () =>
    method !== state.method.method &&
    showPart(
      data.methods.findIndex((part) => part.method === method),
      0,
    );
  return [
    data.diff &&
      el(
        "p",
        {},
        el(
          "a",
          { class: toneOf(data.diff.verdict), href: "#comparison" },
          `Against the baseline: ${data.diff.verdict}`,
        ),
      ),
    data.diff?.changes.map((line) => el("p", {}, line)),
    diverged.map(([method, section]) =>
      el(
        "p",
        {},
        el(
          "a",
          { class: "bad", href: "#numerics", onclick: open(method) },
          `Numerics${ofWhich(method)} ${section.headline}`,
        ),
      ),
    ),
  ];
}

export function summaryView() {
  const { unit, shares, latency, backends, ...method } = state.method;
  const [work] = method.clocks;
  const time = (value) => (value === null ? "unknown" : `${number(value)} ${unit}`);
  const top = largest(latency, (point) => point[2]) || 1;
  const step = 240 / latency.length;
  const y = (value) => 44 - (42 * value) / top;
  const bars = latency.map(([low, middle, high], index) => [
    el("rect", {
      x: index * step,
      y: y(high),
      width: Math.max(step - 1, 1),
      height: 44 - y(high),
      fill: "var(--line)",
    }),
    el(
      "rect",
      { x: index * step, y: y(middle), width: Math.max(step - 1, 1), height: 44 - y(middle), fill: "var(--accent)" },
      el("title", {}, `${time(low)} to ${time(high)}`),
    ),
  ]);
  const parts = [
    [`delegated${backends.length ? ` (${backends.join(", ")})` : ""}`, shares.delegated, "var(--kernel)"],
    ["operators", shares.operators, "var(--operator)"],
    ["framework", shares.framework, "var(--framework)"],
  ];
  return [
    el(
      "div",
      { class: "tiles" },
      method.work_p50 !== null && tile(`median on ${work.name}`, `${number(method.work_p50)} ${work.unit}`),
      tile(`${method.label}, median${onClock("cpu")}`, time(method.p50)),
      tile("mean", time(method.total_time)),
      tile("p90", time(method.p90)),
      tile("load", time(method.load_time)),
      method.tokens_per_second !== null && tile("tokens a second", number(method.tokens_per_second)),
      method.runs > 1 &&
        el(
          "div",
          {},
          el("span", { class: "quiet" }, `${method.runs.toLocaleString("en")} runs, in order`),
          el("svg", { width: 240, height: 44, role: "img", "aria-label": "Latency per run" }, bars),
        ),
    ),
    el(
      "div",
      { class: "stack" },
      parts.map(([, share, colour]) => el("div", { style: `width:${100 * share}%;background:${colour}` })),
    ),
    legend(parts.map(([name, share, colour]) => [`${percent(share)} ${name}`, colour])),
    data.generation.map((line) => el("p", {}, line)),
    data.methods.length > 1 && partsTable(),
    verdictLinks(),
    data.split && splitTable(data.split),
    notes(data.notes),
  ];
}

function findingCard(row) {
  const place = [moduleName(row.module), fileAndLine(row.source)].filter(Boolean).join(", ");
  const amount = { time: percent(row.share), memory: bytes(row.bytes ?? 0), measurement: "runs" }[row.about];
  const where =
    row.sites.length > 1
      ? ` in ${counted(row.sites.length, "event")}${place && `, the costliest in ${place}`}`
      : place && ` in ${place}`;
  const text = el(
    "span",
    {},
    el("span", {}, el("b", {}, row.finding), where, !!row.clock && onClock(row.clock) && `,${onClock(row.clock)}`),
    el("span", {}, row.evidence),
    el("span", { class: "quiet" }, `Fix: ${row.advice}`),
  );
  const facts = {
    finding: row.finding,
    [row.about === "memory" ? "to save" : "its cost"]:
      row.about === "measurement"
        ? `${percent(row.share)} of the mean`
        : row.about === "time"
          ? `${amount} of a typical run${onClock(row.clock ?? "cpu")}`
          : amount,
  };
  const target =
    row.sites.length || row.module === null
      ? { module: row.sites.length > 1 ? null : row.module, sites: row.sites }
      : moduleTarget(row.module);
  const title = row.sites.length === 1 ? undefined : row.finding;
  const card = el("button", { class: `finding ${row.about}`, type: "button" }, el("b", {}, amount), text);
  return selectable(
    card,
    { ...target, title, facts, hasOwnFigure: true, absence: "It is about no one layer.", isSelected: () => false },
    "findings",
  );
}

export function findingsView() {
  const cards = ofMethod(data.findings).map(findingCard);
  const ops = ofMethod(data.delegation);
  const delegation = table(ops, [
    ["op", shortOp],
    ["delegated", whole],
    ["undelegated", whole],
    ["delegated_time", number],
    ["undelegated_time", number],
    ["unit"],
    ["share", percent],
    ...["clock", "holds", "reason"].filter((field) => ops.some((row) => row[field])).map((field) => [field]),
  ]);
  return [
    cards.length
      ? [quiet("Shares are of a typical run, in which no stall shows."), cards]
      : el("p", {}, data.in_place_of_findings),
    notes(data.unseen),
    el("details", {}, el("summary", {}, "Delegated and undelegated ops"), delegation),
  ];
}
