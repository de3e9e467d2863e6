// Heat maps of layer by step. Each kind has one scale, for all runs.
const MISSING = -1;

// For dead units, the scale is that of the share that is still alive.
const shade = (kind, value) => (kind === "dead" ? -Math.log10(Math.max(1 - value, 0.01)) : Math.log10(value));

function scaleOf(kind, maps) {
  if (kind === "dead") {
    const shares = [0, 0.5, 0.9, 0.99];
    return { zmin: 0, zmax: 2, tickvals: shares.map((each) => shade(kind, each)), ticktext: shares.map((each) => `${100 * each}%`) };
  }
  const logs = Float32Array.from(maps.flatMap((map) => map.rows.flatMap((row) => [...row.values].filter((value) => value > 0))), Math.log10).sort();
  const at = (share) => logs[Math.floor(share * (logs.length - 1))] ?? 0;
  const spare = Math.max(3 - (at(0.999) - at(0.005)), 0) / 2;
  const zmin = Math.max(at(0.005), at(0.5) - 12) - spare, zmax = Math.min(at(0.999), at(0.5) + 6) + spare;
  const stride = Math.ceil((zmax - zmin) / 6), tickvals = [];
  for (let power = Math.ceil(zmin); power <= zmax; power += stride) tickvals.push(power);
  return { zmin, zmax, tickvals, ticktext: tickvals.map((power) => (power ? `1e${power}` : "1")) };
}

function matcher(text) {
  const pattern = text.trim().replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*/g, ".*").replace(/\?/g, ".");
  return new RegExp(pattern, "i");
}

function visibleRows(model, kind) {
  const map = model.maps[kind], values = array(map.values), width = model.spans.length;
  const wanted = matcher(byId("filter").value);
  const rows = map.layers
    .map((name, at) => ({ name, isMinor: map.minor[at], values: values.subarray(at * width, (at + 1) * width) }))
    .filter((row) => wanted.test(row.name));
  const major = rows.filter((row) => !row.isMinor);
  const hidesNan = !major.some((row) => row.values.some(Number.isNaN)) && rows.some((row) => row.values.some(Number.isNaN));
  return byId("minor").checked || !major.length || hidesNan ? rows : major;
}

function drawMap(parent, kind, { model, rows }, { zmin, zmax, ...ticks }, height) {
  const used = model.spans.map((_, at) => at).filter((at) => rows.some((row) => row.values[at] !== MISSING));
  const x = used.map((at) => model.spans[at][0]);
  const cells = (of) => rows.map((row) => used.map((at) => of(row.values[at])));
  const firsts = rows.map((row, y) => ({ y, x: x[used.findIndex((at) => Number.isNaN(row.values[at]))] })).filter((each) => each.x !== undefined);
  const stride = Math.ceil(rows.length / (height / 20)), labelled = rows.map((_, at) => at).filter((at) => at % stride === 0);
  const shortened = (name) => plain(name.length > 26 ? "…" + name.slice(-25) : name);
  const common = { type: "heatmap", x, hoverinfo: "none", hoverongaps: false };
  const crosses = firsts.filter((_, at) => at % Math.ceil(firsts.length / 30) === 0);
  const traces = [
    { ...common, z: cells((value) => (value >= 0 ? Math.max(shade(kind, value), zmin) : null)), zmin, zmax, colorscale: "Viridis", colorbar: { thickness: 9, outlinewidth: 0, xpad: 4, ...ticks } },
    { ...common, z: cells((value) => (Number.isNaN(value) ? 1 : null)), colorscale: [[0, ALARM], [1, ALARM]], showscale: false },
    { x: crosses.map((each) => each.x), y: crosses.map((each) => each.y), mode: "markers", marker: { symbol: "x-thin", size: 6, line: { color: "#fff", width: 1.5 } }, hoverinfo: "skip" },
  ];
  const plot = card(parent, data.titles[kind], data.models.length > 1 ? model.label : "");
  Plotly.newPlot(plot, firsts.length ? traces : traces.slice(0, 1), layout(height, {
    plot_bgcolor: "#eef0f3", shapes: findingLines(data.findings.filter((each) => each.label === model.label), () => "#fff"),
    xaxis: { showgrid: false, zeroline: false, range: x.length > 1 ? [1.5 * x[0] - x[1] / 2, 1.5 * x.at(-1) - x.at(-2) / 2] : undefined },
    yaxis: { range: [rows.length - 0.5, -0.5], showgrid: false, zeroline: false, automargin: true, ticks: "", tickvals: labelled, ticktext: labelled.map((at) => shortened(rows[at].name)) },
  }), CONFIG);
  plot.on("plotly_click", ({ points }) => drawShapes(rows[points[0].y].name));
  plot.on("plotly_unhover", () => (byId("tip").hidden = true));
  plot.on("plotly_hover", ({ points, event }) => {
    const row = rows[points[0].y], at = used[points[0].pointIndex[1]], [first, last] = model.spans[at], value = row.values[at];
    const shown = kind === "dead" ? `${(100 * value).toFixed(1)}%` : figure(value);
    const when = first === last ? `step ${first}` : `largest in steps ${first} to ${last}`;
    const tip = Object.assign(byId("tip"), { hidden: false, textContent: `${row.name}\n${data.titles[kind]}: ${shown}\n${when}` });
    Object.assign(tip.style, { left: `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`, top: `${event.clientY + 14}px` });
  });
}

function drawMaps() {
  const parent = byId("maps"), names = new Set();
  clear(parent);
  parent.className = data.models.length > 1 ? "" : "single";
  const plans = Object.keys(data.titles).map((kind) => {
    // Beside a watcher's own maps, the size of the weights adds little.
    const models = data.models.filter(({ maps }) => maps[kind] && !(kind === "size" && maps.gradient && maps.update));
    const maps = models.map((model) => ({ model, rows: visibleRows(model, kind) })).filter((map) => map.rows.length);
    return { kind, maps, row: maps.length && element(parent, "div", "row") };
  });
  for (const { kind, maps, row } of plans.filter((plan) => plan.row)) {
    const height = Math.min(380, 70 + 16 * Math.max(...maps.map((map) => map.rows.length), 4)), scale = scaleOf(kind, maps);
    maps.forEach((map) => drawMap(row, kind, map, scale, height));
  }
  if (!parent.children.length) element(parent, "p", "note", "No layer has such a name.");
  parent.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.Plots.resize(plot));
  const wanted = matcher(byId("filter").value);
  data.models.forEach((model) => model.shapes.forEach(([, name]) => wanted.test(name) && names.add(name)));
  byId("choice").replaceChildren(new Option("Histograms of…", ""), ...[...names].map((name) => new Option(name, name)));
}
