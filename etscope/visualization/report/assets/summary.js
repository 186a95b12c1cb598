// The summary and the findings.
function summaryView() {
  const { unit, shares, latency, backends, ...method } = state.method;
  const [work] = method.clocks;
  const tile = (name, value) => el("div", {}, el("span", { class: "quiet" }, name), el("b", {}, value));
  const time = (value) => (value === null ? "unknown" : `${number(value)} ${unit}`);
  const top = largest(latency, (point) => point[2]) || 1;
  const step = 240 / latency.length;
  const y = (value) => 44 - (42 * value) / top;
  const bars = latency.map(([low, middle, high], index) => [
    el("rect", { x: index * step, y: y(high), width: Math.max(step - 1, 1), height: 44 - y(high), fill: "var(--line)" }),
    el("rect", { x: index * step, y: y(middle), width: Math.max(step - 1, 1), height: 44 - y(middle), fill: "var(--accent)" }, el("title", {}, `${time(low)} to ${time(high)}`)),
  ]);
  const parts = [
    [`delegated${backends.length ? ` (${backends.join(", ")})` : ""}`, shares.delegated, "var(--kernel)"],
    ["operators", shares.operators, "var(--operator)"],
    ["framework", shares.framework, "var(--framework)"],
  ];
  return [
    el("div", { class: "tiles" }, method.work_p50 !== null && tile(`median on ${work.name}`, `${number(method.work_p50)} ${work.unit}`),
      tile(`${method.label}, median${onClock("cpu")}`, time(method.p50)), tile("mean", time(method.total_time)), tile("p90", time(method.p90)), tile("load", time(method.load_time)),
      method.tokens_per_second !== null && tile("tokens a second", number(method.tokens_per_second)),
      method.runs > 1 && el("div", {}, el("span", { class: "quiet" }, `${method.runs.toLocaleString("en")} runs, in order`), el("svg", { width: 240, height: 44, role: "img", "aria-label": "Latency per run" }, bars))),
    el("div", { class: "stack" }, parts.map(([, share, colour]) => el("div", { style: `width:${100 * share}%;background:${colour}` }))),
    legend(parts.map(([name, share, colour]) => [`${percent(share)} ${name}`, colour])),
    data.numerics?.verdict === "diverged" && el("p", {}, el("a", { class: "bad", href: "#numerics" }, `Numerics ${data.numerics.headline}`)),
    notes(data.notes),
  ];
}

function findingsView() {
  const cards = ofMethod(data.findings).map((row) => {
    const place = [moduleName(row.module), fileAndLine(row.source)].filter(Boolean).join(", ");
    const text = el("span", {}, el("span", {}, el("b", {}, row.finding), place && ` in ${place}`, row.clock && onClock(row.clock) && `,${onClock(row.clock)}`), el("span", {}, row.evidence), el("span", { class: "quiet" }, `Fix: ${row.advice}`));
    return selectable(el("button", { class: "finding", type: "button" }, el("b", {}, percent(row.share)), text), row, "findings");
  });
  const delegation = table(ofMethod(data.delegation), [
    ["op"], ["delegated", number0], ["undelegated", number0], ["delegated_time", number], ["undelegated_time", number], ["unit"], ["share", percent],
    ...["clock", "holds"].filter((field) => data.delegation.some((row) => row[field])).map((field) => [field]),
  ], { plain: true });
  const nothing = data.in_place_of_findings ? el("p", {}, data.in_place_of_findings) : el("p", { class: "good" }, "Nothing that triage looks for takes a notable share of the time.");
  return [cards.length ? cards : nothing, notes(data.unseen),
    el("details", {}, el("summary", {}, "Delegated and undelegated ops"), delegation)];
}
