// A sortable, searchable table. A column is [field, format, heading]; one of numbers is right-aligned.
const PAGE_ROWS = 200;
const shortModule = (module) => tail(moduleName(module), 37);
const collator = new Intl.Collator("en", { numeric: true });

// `target` makes rows selectable. `search` lists further fields to look in, besides the text that is shown.
function table(rows, columns, { id, sort, search, target } = {}) {
  const numeric = columns.map(([field]) => rows.some((row) => typeof row[field] === "number"));
  const shown = (row, [field, format = (value) => value ?? ""]) => format(row[field], row);
  const targetOf = new Map(target ? rows.map((row) => [row, target(row)]) : []);
  const widest = largest(rows, (row) => row.share ?? 0) || 1;
  let order = sort ? { field: sort, sign: -1 } : null;
  let words = [];
  let limit = PAGE_ROWS;

  const body = el("tbody");
  const count = el("span", { class: "quiet", role: "status" });
  const more = button("Show more", () => draw((limit += 5 * PAGE_ROWS)));
  const headings = columns.map(([field, , heading], index) => {
    const sortBy = () => fromTheTop((order = { field, sign: order?.field === field ? -order.sign : numeric[index] ? -1 : 1 }));
    return el("th", { class: numeric[index] ? "number" : null, scope: "col", "data-field": field }, button(heading ?? field.replaceAll("_", " "), sortBy));
  });
  const scroller = el("div", { class: "scroll" }, el("table", { id }, el("thead", {}, el("tr", {}, headings)), body));

  function matching() {
    const text = (row) => [...columns.map((column) => shown(row, column)), ...search.map((field) => row[field] ?? "")].join(" ").toLowerCase();
    const found = rows.filter((row) => words.every((word) => text(row).includes(word)));
    if (!order) return found;
    const index = columns.findIndex(([field]) => field === order.field);
    const key = (row) => (numeric[index] ? row[order.field] : order.field === "module" ? moduleName(row.module) || null : shown(row, columns[index]) || null) ?? null;
    return found.map((row) => [key(row), row])
      .sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : order.sign * (numeric[index] ? a - b : collator.compare(a, b))))
      .map(([, row]) => row);
  }

  function line(row) {
    const cells = columns.map((column, index) => {
      const [field] = column;
      const bar = field === "share" ? `background:linear-gradient(to left, color-mix(in srgb, var(--operator) 45%, transparent) ${(100 * row.share) / widest}%, transparent 0)` : null;
      const tone = field === "status" || field === "verdict" ? toneOf(row[field]) : null;
      return el("td", { class: numeric[index] ? "number" : tone, style: bar, title: typeof row[field] === "string" ? row[field] : null }, shown(row, column));
    });
    return target ? selectable(el("tr", {}, cells), targetOf.get(row), id) : el("tr", {}, cells);
  }

  function draw() {
    const found = matching();
    body.replaceChildren(...found.slice(0, limit).map(line));
    const all = words.length ? `${whole(found.length)} of ${counted(rows.length, "row")} match` : counted(rows.length, "row");
    count.textContent = found.length > limit ? `${all}; the first ${whole(limit)} are shown` : all;
    more.hidden = found.length <= limit;
    for (const heading of headings) heading.setAttribute("aria-sort", heading.dataset.field !== order?.field ? "none" : order.sign > 0 ? "ascending" : "descending");
    roving(body);
  }

  function fromTheTop() {
    limit = PAGE_ROWS;
    draw();
    scroller.scrollTop = 0;
  }

  state.listeners.push((origin) => {
    const position = !target || origin === id ? -1 : matching().findIndex((row) => isSelected(targetOf.get(row)));
    if (position >= limit) draw((limit = position + PAGE_ROWS));
    if (position >= 0) scroller.scrollTop = body.children[position].offsetTop - 90;
  });
  draw();
  const oninput = (event) => fromTheTop((words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean)));
  const box = search && el("input", { type: "search", size: 34, placeholder: "Search", "aria-label": "Search", oninput });
  return el("div", {}, (search || rows.length > PAGE_ROWS) && el("div", { class: "tools" }, box, count, more), scroller);
}

function layersView() {
  const op = (value, row) => (row.call ? [row.call.label, row.call.briefly].filter(Boolean).join(": ") : shortOp([value ?? row.name, ...(row.fused ? [row.fused] : [])].join(" + ")));
  const time = (value, row) => (value === null ? "" : `${number(value)} ${row.unit}`);
  const columns = [["module", shortModule], ["op", op], ["kind"], ["self_time", time, "mean"], ["share", percent], ["typical", percent], ["source", fileAndLine]];
  const rows = state.events.map((event) => ({ ...event, holds: event.call?.holds }));
  const totals = rows.filter((row) => row.self_time !== null && !state.method.clocks.some((each) => each.clock === row.clock));
  return [
    table(rows.filter(isOnClock), columns, { id: "layer-table", sort: "self_time", search: ["module", "op", "name", "backend", "holds"], target: eventTarget }),
    quiet("“Share” is of the mean run, as in the views below. “Typical” is of a run with no stalls, as in the findings."),
    totals.length > 0 && el("details", {}, el("summary", {}, "The delegate's own totals"), table(totals, [["name"], ["self_time", number], ["unit"]])),
  ];
}
