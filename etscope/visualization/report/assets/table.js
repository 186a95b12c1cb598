// A sortable, searchable table. A column is [field, format, heading]; one of numbers is right-aligned.

import {
  button,
  counted,
  el,
  fileAndLine,
  isOnClock,
  largest,
  listen,
  moduleName,
  number,
  percent,
  quiet,
  shortOp,
  state,
  tail,
  toneOf,
  whole,
} from "./core.js";
import { eventTarget, isSelected, roving, selectable } from "./selection.js";

const PAGE_ROWS = 200;
export const shortModule = (module) => tail(moduleName(module), 37);
const collator = new Intl.Collator("en", { numeric: true });

// `target` makes rows selectable. `search` lists further fields to look in, besides the text that is shown.
export function table(rows, columns, { id, sort, search, target } = {}) {
  const numeric = columns.map(([field]) => rows.some((row) => typeof row[field] === "number"));
  const shown = (row, [field, format = (value) => value ?? ""]) => format(row[field], row);
  const targetOf = new Map(target ? rows.map((row) => [row, target(row)]) : []);
  const barField = columns.find(([field]) => field.endsWith("share"))?.[0];
  const widest = largest(rows, (row) => row[barField] ?? 0) || 1;
  let order = sort ? { field: sort, sign: -1 } : null;
  let words = [];
  let limit = PAGE_ROWS;

  const body = el("tbody");
  const count = el("span", { class: "quiet", role: "status" });
  const more = button("Show more", () => draw(limit + 5 * PAGE_ROWS));
  const headings = columns.map(([field, , heading], index) => {
    const sortBy = () => {
      order = { field, sign: order?.field === field ? -order.sign : numeric[index] ? -1 : 1 };
      fromTheTop();
    };
    return el(
      "th",
      { class: numeric[index] ? "number" : null, scope: "col", "data-field": field },
      button(heading ?? field.replaceAll("_", " "), sortBy),
    );
  });
  const scroller = el("div", { class: "scroll" }, el("table", { id }, el("thead", {}, el("tr", {}, headings)), body));

  function matching() {
    const text = (row) =>
      [...columns.map((column) => shown(row, column)), ...search.map((field) => row[field] ?? "")]
        .join(" ")
        .toLowerCase();
    const matches = rows.filter((row) => words.every((word) => text(row).includes(word)));
    if (!order) return matches;
    const index = columns.findIndex(([field]) => field === order.field);
    const key = (row) =>
      (numeric[index]
        ? row[order.field]
        : order.field === "module"
          ? moduleName(row.module) || null
          : shown(row, columns[index]) || null) ?? null;
    return matches
      .map((row) => [key(row), row])
      .sort(([a], [b]) =>
        a === null || b === null
          ? (a === null) - (b === null)
          : order.sign * (numeric[index] ? a - b : collator.compare(a, b)),
      )
      .map(([, row]) => row);
  }

  function line(row) {
    const cells = columns.map((column, index) => {
      const [field] = column;
      const bar =
        field === barField
          ? `background:linear-gradient(to left, color-mix(in srgb, var(--operator) 45%, transparent) ${(100 * row[field]) / widest}%, transparent 0)`
          : null;
      const tone = field === "status" || field === "verdict" ? toneOf(row[field]) : null;
      return el(
        "td",
        {
          class: numeric[index] ? "number" : tone,
          style: bar,
          title: typeof row[field] === "string" ? row[field] : null,
        },
        shown(row, column),
      );
    });
    return target ? selectable(el("tr", {}, cells), targetOf.get(row), id) : el("tr", {}, cells);
  }

  function draw(rowsShown = PAGE_ROWS) {
    limit = rowsShown;
    const matches = matching();
    body.replaceChildren(...matches.slice(0, limit).map(line));
    const all = words.length
      ? `${whole(matches.length)} of ${counted(rows.length, "row")} match`
      : counted(rows.length, "row");
    count.textContent = matches.length > limit ? `${all}; the first ${whole(limit)} are shown` : all;
    more.hidden = matches.length <= limit;
    for (const heading of headings)
      heading.setAttribute(
        "aria-sort",
        heading.dataset.field !== order?.field ? "none" : order.sign > 0 ? "ascending" : "descending",
      );
    roving(body);
  }

  function fromTheTop() {
    draw();
    scroller.scrollTop = 0;
  }

  listen(scroller, (origin) => {
    const position = !target || origin === id ? -1 : matching().findIndex((row) => isSelected(targetOf.get(row)));
    if (position >= limit) draw(position + PAGE_ROWS);
    if (position >= 0) scroller.scrollTop = body.children[position].offsetTop - 90;
  });
  draw();
  const oninput = (event) => {
    words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
    fromTheTop();
  };
  const box =
    search && el("input", { type: "search", size: 34, placeholder: "Search", "aria-label": "Search", oninput });
  return el(
    "div",
    {},
    (search || rows.length > PAGE_ROWS) && el("div", { class: "tools" }, box, count, more),
    scroller,
  );
}

export function layersView() {
  const op = (value, row) =>
    row.call
      ? [row.call.label, row.call.briefly].filter(Boolean).join(": ")
      : shortOp([value ?? row.name, ...(row.fused ? [row.fused] : [])].join(" + "));
  const time = (value, row) => (value === null ? "" : `${number(value)} ${row.unit}`);
  const columns = [
    ["module", shortModule],
    ["op", op],
    ["kind"],
    ["typical_time", time, "typical"],
    ["typical_share", percent, "share"],
    ["self_time", time, "mean"],
    ["source", fileAndLine],
  ];
  const rows = state.events.map((event) => ({ ...event, holds: event.call?.holds }));
  const totals = rows.filter(
    (row) => row.self_time !== null && !state.method.clocks.some((clock) => clock.clock === row.clock),
  );
  return [
    table(rows.filter(isOnClock), columns, {
      id: "layer-table",
      sort: "typical_time",
      search: ["module", "op", "name", "backend", "holds"],
      target: eventTarget,
    }),
    quiet(
      "Shares are of a typical run, here and in the views below. A mean far above the typical time comes of a few slow runs.",
    ),
    totals.length > 0 &&
      el(
        "details",
        {},
        el("summary", {}, "The delegate's own totals"),
        table(totals, [["name"], ["self_time", number], ["unit"]]),
      ),
  ];
}
