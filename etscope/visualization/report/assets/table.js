// A sortable, searchable table. A column is [field, format, heading]; one with a numeric format is right-aligned.
const PAGE_ROWS = 200;
const number0 = (value) => (value === null ? "" : value.toLocaleString("en"));
const shortModule = (module) => tail(moduleName(module), 46);
const shortOp = (op) => (op ?? "").replace("_native_batch_norm_legit_no_training", "batch_norm");

function table(rows, columns, { id, sort, search, plain } = {}) {
  const numeric = columns.map(([field]) => rows.some((row) => typeof row[field] === "number"));
  let order = sort ? { field: sort, sign: -1 } : null;
  let query = "";
  let limit = PAGE_ROWS;
  const body = el("tbody");
  const count = el("span", { class: "quiet", role: "status" });
  const more = el("button", { type: "button", onclick: () => draw((limit += 5 * PAGE_ROWS)) }, "Show more");
  const headings = columns.map(([field, , heading], index) =>
    el("th", { class: numeric[index] ? "number" : null, scope: "col", "data-field": field },
      el("button", { type: "button", onclick: () => draw((order = { field, sign: order?.field === field ? -order.sign : numeric[index] ? -1 : 1 })) }, heading ?? field.replaceAll("_", " "))));
  const scroller = el("div", { class: "scroll" }, el("table", { id }, el("thead", {}, el("tr", {}, headings)), body));

  function matching() {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    const found = rows.filter((row) => words.every((word) => search.some((field) => (row[field] ?? "").toLowerCase().includes(word))));
    if (!order) return found;
    const collator = new Intl.Collator("en", { numeric: true });
    return found.sort(({ [order.field]: a }, { [order.field]: b }) =>
      a === null || b === null ? (a === null) - (b === null) : order.sign * (typeof a === "number" ? a - b : collator.compare(a, b)));
  }

  function line(row) {
    const cells = columns.map(([field, format = (value) => value ?? ""], index) => {
      const bar = field === "share" ? `background:linear-gradient(to left, color-mix(in srgb, var(--operator) 45%, transparent) ${(100 * row.share) / widest}%, transparent 0)` : null;
      const tone = { diverged: "bad", regression: "bad", improvement: "good" }[field === "status" || field === "verdict" ? row[field] : ""];
      return el("td", { class: numeric[index] ? "number" : tone, style: bar, title: typeof row[field] === "string" ? row[field] : null }, format(row[field], row));
    });
    return plain ? el("tr", {}, cells) : selectable(el("tr", {}, cells), row, id);
  }

  function draw() {
    const found = matching();
    body.replaceChildren(...found.slice(0, limit).map(line));
    count.textContent = `${Math.min(limit, found.length).toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows`;
    more.hidden = found.length <= limit;
    for (const heading of headings) heading.setAttribute("aria-sort", heading.dataset.field !== order?.field ? "none" : order.sign > 0 ? "ascending" : "descending");
    roving(body);
  }

  const widest = largest(rows, (row) => row.share ?? 0) || 1;
  state.listeners.push((origin) => {
    const position = plain || origin === id ? -1 : matching().findIndex(isSelected);
    if (position >= limit) draw((limit = position + PAGE_ROWS));
    if (position >= 0) scroller.scrollTop = body.children[position].offsetTop - 90;
  });
  draw();
  const box = search && el("input", { type: "search", size: 34, placeholder: "Search module, op or source", "aria-label": "Search", oninput: (event) => draw((query = event.target.value)) });
  return el("div", {}, (search || rows.length > PAGE_ROWS) && el("div", { class: "tools" }, box, count, more), scroller);
}

function layersView() {
  const op = (value, row) => (row.call ? [row.call.label, row.call.briefly].filter(Boolean).join(": ") : shortOp([value ?? row.name, ...(row.fused ? [row.fused] : [])].join(" + ")));
  const columns = [["module", shortModule], ["op", op], ["kind"], ["self_time", (time, row) => (time === null ? "" : `${number(time)} ${row.unit}`)], ["share", percent], ["source", fileAndLine]];
  const rows = ofMethod(events).map((event) => ({ ...event, holds: event.call?.holds }));
  const totals = rows.filter((row) => row.self_time !== null && !state.method.clocks.some((each) => each.clock === row.clock));
  return [
    table(rows.filter(isOnClock), columns, { id: "layer-table", sort: "self_time", search: ["module", "op", "name", "source", "backend", "kind", "fused", "holds"] }),
    totals.length ? el("details", {}, el("summary", {}, "The delegate's own totals"), table(totals, [["name"], ["self_time", number], ["unit"]], { plain: true })) : [],
  ];
}
