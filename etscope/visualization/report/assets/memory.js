// Each arena's plan, and the weights.
function arenaMap(arena, tensors) {
  const [width, height, left] = [900, 200, 64];
  const last = largest(tensors, (tensor) => tensor.last_instruction) + 1;
  const x = (instruction) => left + ((width - left) * instruction) / last;
  const y = (offset) => 8 + height * (1 - offset / (arena.bytes || 1));
  const boxes = tensors.map((tensor) => selectable(
    el("rect", { x: x(tensor.first_instruction), y: y(tensor.offset + tensor.bytes), width: x(tensor.last_instruction + 1) - x(tensor.first_instruction),
      height: Math.max(y(0) - y(tensor.bytes), 0.5), fill: tensor.at_peak ? "var(--operator)" : "var(--kernel)", stroke: "var(--card)", "stroke-width": last < 150 ? 0.6 : 0 },
    el("title", {}, `${moduleName(tensor.module)} ${tensor.op ?? tensor.role}: ${tensor.tensor}, ${bytes(tensor.bytes)}`)), tensor, "memory"));
  const labels = [0, 0.5, 1].map((part) => [
    el("text", { x: left - 6, y: y(part * arena.bytes) + 4, "text-anchor": "end" }, bytes(Math.round(part * arena.bytes))),
    last > 2 * part && el("text", { x: x(part * last), y: height + 24, "text-anchor": ["start", "middle", "end"][2 * part] }, `instruction ${Math.min(Math.floor(part * last), last - 1)}`),
  ]);
  const map = el("svg", { viewBox: `0 0 ${width} ${height + 30}` }, el("rect", { x: left, y: 8, width: width - left, height, fill: "var(--page)" }), boxes, labels);
  roving(map);
  return [el("p", {}, `Arena ${arena.arena}: ${bytes(arena.bytes)} planned, ${bytes(arena.peak_bytes)} alive at the peak (instruction ${arena.peak_instruction}).`), map];
}

function memoryView() {
  const tensors = ofMethod(rowsOf(data.memory.tensors));
  const total = data.memory.weights.reduce((sum, row) => sum + row.bytes, 0);
  return [
    ofMethod(data.memory.arenas).map((arena) => arenaMap(arena, tensors.filter((tensor) => tensor.arena === arena.arena))),
    legend([["alive at the peak", "var(--operator)"], ["other tensors", "var(--kernel)"]]),
    notes(data.memory.notes),
    total > 0 && [el("h3", {}, `Weights: ${bytes(total)}`), table(data.memory.weights, [["module", shortModule], ["stored_in"], ["bytes", bytes, "size"], ["share", percent]], { id: "weight-table", sort: "bytes" })],
  ];
}
