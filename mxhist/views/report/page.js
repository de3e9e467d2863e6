// What the parts share, the curves, and the start.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const ALARM = "#d7263d";
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000", "#d55e00"];
const CONFIG = { displayModeBar: false, responsive: true };
const CHARTS_AT_ONCE = 8;
let numbers;

function array([type, start, length]) {
  return new { "<f4": Float32Array, "<f8": Float64Array, u1: Uint8Array }[type](numbers, start, length);
}

// Plotly reads tags and entities in its labels, and a log's names have to stay text.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const median = (values) => Float64Array.from(values).sort()[values.length >> 1];

function figure(value) {
  if (!Number.isFinite(value)) return "NaN or inf";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e5) ? value.toExponential(2) : String(+value.toPrecision(3));
}

function element(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function card(parent, title, subtitle) {
  const box = element(parent, "div", "card");
  element(element(box, "h3", "", title + " "), "span", "", subtitle);
  return element(box, "div");
}

function clear(parent) {
  parent.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  parent.replaceChildren();
}

function layout(height, more) {
  const font = { family: "system-ui, sans-serif", size: 11, color: "#3a4453" };
  return { height, font, margin: { l: 52, r: 12, t: 10, b: 28 }, showlegend: false, ...more };
}

function findingLines(findings, colour = () => ALARM) {
  return findings.map((each) => ({
    type: "line", x0: each.step, x1: each.step, yref: "paper", y0: 0, y1: 1,
    line: { color: colour(each), width: 1.5, dash: "dot" },
  }));
}

const labels = [...new Set(data.charts.flatMap((chart) => chart.lines.map((line) => line.label)))];
const colourOf = (label) => COLOURS[Math.max(labels.indexOf(label), 0) % COLOURS.length];

function drawChart(chart) {
  const traces = [], values = [], marks = { x: [], y: [], text: [], symbol: [], color: [] };
  const mark = (...fields) => Object.keys(marks).forEach((key, at) => marks[key].push(fields[at]));
  const findings = data.findings.filter((f) => chart.lines.some((l) => [f.label, f.run].includes(l.label)));
  for (const { label, points } of chart.lines) {
    const pairs = array(points), x = pairs.filter((_, at) => at % 2 === 0), y = pairs.filter((_, at) => at % 2);
    values.push(...y.filter(Number.isFinite));
    traces.push({
      x, y: Array.from(y, (value) => (Number.isFinite(value) ? value : null)), name: plain(label),
      mode: x.length < 30 ? "lines+markers" : "lines", marker: { size: 4 }, line: { width: 1.3, color: colourOf(label) },
      hovertemplate: "step %{x}: %{y:.4g}",
    });
    y.forEach((value, at) => {
      const begins = !Number.isFinite(value) && (at === 0 || Number.isFinite(y[at - 1]));
      if (begins) mark(x[at], 0.9, `${plain(label)}: NaN or inf at step ${x[at]}`, "x", ALARM);
    });
  }
  for (const each of findings) {
    mark(each.step, 0.98, plain(`${each.label}: ${each.kind} in ${each.name}`), "triangle-down", colourOf(each.label));
  }
  const { symbol, color, ...where } = marks;
  traces.push({ ...where, yaxis: "y2", mode: "markers", marker: { symbol, color, size: 10 }, hoverinfo: "text", showlegend: false, cliponaxis: false });
  const sorted = Float64Array.from(values).sort(), least = sorted.find((value) => value > 0);
  const isLog = sorted[0] >= 0 && sorted.at(-1) > 100 * least && (sorted[0] > 0 || /loss|norm/.test(chart.title));
  // One run's blow-up would squeeze all else into a line.
  const ceiling = median(values) * 1e6, range = isLog && ceiling && sorted.at(-1) > ceiling ? [Math.log10(least), Math.log10(ceiling)] : undefined;
  Plotly.newPlot(card(byId("charts"), chart.title, range ? "goes off the top; double-click for all" : ""), traces, layout(230, {
    showlegend: chart.lines.length > 1, legend: { orientation: "h", y: -0.14 },
    yaxis: { type: isLog ? "log" : "linear", exponentformat: "e", range, nticks: 6 },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: findingLines(findings, (each) => colourOf(each.label)),
  }), CONFIG);
}

function drawCharts(waiting) {
  waiting.splice(0, CHARTS_AT_ONCE).forEach(drawChart);
  Object.assign(byId("more"), { hidden: !waiting.length, textContent: `More charts (${waiting.length} left)`, onclick: () => drawCharts(waiting) });
}

async function start() {
  const packed = Uint8Array.from(atob(data.numbers), (character) => character.charCodeAt(0));
  numbers = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  byId("metrics").hidden = !data.charts.length;
  byId("layers").hidden = !data.models.length;
  const rank = ({ title }) => (/loss/i.test(title) ? 0 : title === "gradient norm" ? 1 : /progress\/|speed\//.test(title) ? 3 : 2);
  drawCharts(data.charts.slice().sort((a, b) => rank(a) - rank(b)));
  let typing;
  byId("filter").oninput = () => (clearTimeout(typing), (typing = setTimeout(drawMaps, 200)));
  byId("minor").onchange = drawMaps;
  byId("choice").onchange = (event) => drawShapes(event.target.value);
  byId("close").onclick = () => drawShapes("");
  document.querySelectorAll("[data-finding]").forEach((item) => {
    item.onclick = () => drawShapes(data.findings[item.dataset.finding].name);
  });
  drawMaps();
  document.body.dataset.ready = "true";
}

start();
