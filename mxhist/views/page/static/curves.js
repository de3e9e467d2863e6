// A chart for each metric, with a line for each run and stage.
import { arrange, byId, element, fill, groupBy, themed } from "./dom.js";
import { Figures, findingShapes, stepAxis } from "./figure.js";
import { colourOf, shortLabel } from "./runs.js";
import { averaged, nearestIndex, smoothed } from "./series.js";
import { figure, powerOfTen, whole } from "./words.js";

const CHARTS_AT_ONCE = 9;
const HEIGHT = 230;
const FEW_POINTS = 30; // Up to here, each gets a dot.
const LOG_FROM_RATIO = 100;
const BLOW_UP = 1e4; // Values this far above the median would squeeze all else into a line.
const ROOM_FOR_RUIN = 3; // How far a curve that ends in NaN is followed above those that don't.
// For each further stage or net of a run: Plotly's dashes, and the legend's border.
const DASHES = [
  ["solid", "solid"],
  ["dash", "dashed"],
  ["dot", "dotted"],
  ["dashdot", "double"],
];

export class Curves {
  #figures = new Figures();
  #limit = CHARTS_AT_ONCE;
  #runs = [];

  constructor() {
    byId("smoothing").oninput = byId("averaging").onchange = () => this.show();
    byId("more").onclick = () => {
      this.#limit += CHARTS_AT_ONCE;
      this.show();
    };
    byId("reset-charts").onclick = () => {
      this.#figures.resetZoom();
      this.show();
    };
  }

  show(runs = this.#runs) {
    this.#runs = runs;
    const charts = this.#charts();
    byId("metrics").hidden = !charts.length;
    byId("averaging").parentElement.hidden = groupBy(runs, (run) => run.group).size === runs.length;
    arrange(
      byId("charts"),
      charts.slice(0, this.#limit).map(([title, curves]) => this.#chart(title, curves).card),
    );
    this.#figures.sweep();
    byId("more").hidden = charts.length <= this.#limit;
    byId("more").textContent = `More charts (${charts.length - this.#limit} left)`;
    byId("reset-charts").hidden = !this.#figures.isZoomed();
  }

  /** Brings a metric's chart into view, and returns whether there is one. */
  reveal(name) {
    const charts = this.#charts();
    const at = charts.findIndex(
      ([title, curves]) => title === name || curves.some(({ tag }) => tag === name),
    );
    if (at < 0) return false;
    const [title] = charts[at];
    this.#limit = Math.max(this.#limit, at + 1);
    this.show();
    this.#figures.get(`chart ${title}`).frame.focus();
    return true;
  }

  #charts() {
    const curves = this.#runs.flatMap((run) => run.curves.map((curve) => ({ ...curve, run })));
    return [...groupBy(curves, (curve) => curve.chart)].sort(
      ([, a], [, b]) => a[0].rank - b[0].rank,
    );
  }

  #chart(title, curves) {
    const chart = this.#figures.obtain(`chart ${title}`);
    const parts = [
      ...new Set(this.#runs.flatMap((run) => run.curves.map((curve) => curve.part))),
    ].sort();
    const lines = linesOf(curves, parts);
    const yaxis = valueAxis(lines, chart.zoom.y);
    // A metric may count epochs. It then has an axis of its own, on which findings have no place.
    const inSteps = curves.filter((curve) => curve.steps.at(-1) >= curve.run.steps / 2);
    const lastStep = Math.max(
      ...curves.map((curve) => curve.steps.at(-1)),
      ...inSteps.map((curve) => curve.run.steps),
    );
    const firstStep = Math.min(0, ...curves.map((curve) => curve.steps[0]));
    const findings = [...new Set(inSteps.map((curve) => curve.run))].flatMap((run) => run.findings);
    const notes = [
      yaxis.offTheTop && `goes off the top, to ${figure(yaxis.offTheTop)}`,
      curves.some((curve) => curve.means) && "thinned to the extremes of each stretch",
    ];
    chart.show({
      heading: [element("span", {}, title)],
      description: `Chart of ${title}`,
      note: notes.filter(Boolean).join("; "),
      height: HEIGHT,
      onZoom: () => this.show(),
      drawing: () => ({
        traces: [...lines.flatMap(tracesOf), marksOf(lines, findings)],
        layout: {
          xaxis: stepAxis(chart.zoom.x ?? [firstStep, Math.max(lastStep, firstStep + 1)]),
          yaxis: yaxis.settings,
          yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
          shapes: findingShapes(findings, (finding) => colourOf(finding.run)),
        },
        reader: readerOf(lines),
      }),
    });
    fill(chart.footer, lines.map(legendEntry));
    return chart;
  }
}

const labelOf = (curve) => shortLabel(curve.run.run) + curve.part;

function linesOf(curves, parts) {
  const weight = Number(byId("smoothing").value);
  // The extremes of a thinned curve would give a false mean.
  const evened = (curve) => smoothed(curve.means ?? curve, weight);
  const lineOf = (curve) => ({
    label: labelOf(curve),
    colour: colourOf(curve.run.run),
    dash: DASHES[parts.indexOf(curve.part) % DASHES.length],
    raws: [curve],
    isSmoothed: weight > 0,
    ...(weight > 0 ? evened(curve) : { steps: curve.steps, values: curve.values }),
  });
  if (!byId("averaging").checked) return curves.map(lineOf);
  return [...groupBy(curves, (curve) => `${curve.run.group} ${curve.part}`).values()].flatMap(
    (alike) => {
      const mean = alike.length > 1 && averaged(alike.map(evened));
      if (!mean) return alike.map(lineOf);
      const label = `${labelOf(alike[0])} and ${alike.length - 1} more: mean and range`;
      return { ...lineOf(alike[0]), ...mean, label, raws: alike };
    },
  );
}

function tracesOf({ steps, values, lows, highs, raws, isSmoothed, colour, dash }) {
  const trace = (x, y, more) => ({
    x,
    y: y.map((value) => (Number.isFinite(value) ? value : NaN)),
    mode: "lines",
    line: { color: colour, width: 1.4, dash: dash[0] },
    ...more,
  });
  // The ring keeps a stage's few points in sight on its run's noisy line, which has the same colour.
  const marker = { size: 7, line: { color: themed("card"), width: 1.2 } };
  const dots = { mode: "lines+markers", marker, cliponaxis: false };
  const line = trace(steps, values, values.filter(Number.isFinite).length < FEW_POINTS ? dots : {});
  if (lows) {
    const edge = { line: { color: colour, width: 0 }, opacity: 0.25, fillcolor: colour };
    const isKnown = (_, at) => Number.isFinite(values[at]);
    const outline = (up, down) => [...up.filter(isKnown), ...down.filter(isKnown).reverse()];
    return [trace(outline(steps, steps), outline(highs, lows), { ...edge, fill: "toself" }), line];
  }
  return isSmoothed ? [trace(raws[0].steps, raws[0].values, { opacity: 0.2 }), line] : [line];
}

/** A triangle for each finding, and a red cross wherever a curve turns NaN or inf. */
function marksOf(lines, findings) {
  const marks = findings.map(({ step, run }) => ({
    x: step,
    y: 1,
    symbol: "triangle-down",
    color: colourOf(run),
  }));
  const cross = { y: 0.92, symbol: "x", color: themed("alarm") };
  for (const { steps, values } of lines.flatMap((line) => line.raws)) {
    values.forEach((value, at) => {
      const begins = !Number.isFinite(value) && (at === 0 || Number.isFinite(values[at - 1]));
      if (begins) marks.push({ ...cross, x: steps[at] });
    });
  }
  const all = (key) => marks.map((mark) => mark[key]);
  const marker = { symbol: all("symbol"), color: all("color"), size: 10 };
  return { x: all("x"), y: all("y"), yaxis: "y2", mode: "markers", marker, cliponaxis: false };
}

function valueAxis(lines, zoom) {
  const curves = lines.flatMap((line) => line.raws);
  const all = finiteValuesOf(curves);
  const values = all.filter(isBelowCeilingOf(curves));
  const beyond = (top) => top < all.at(-1) && all.at(-1);
  const positive = values.filter((value) => value > 0);
  // An accuracy may begin at 0, while a loss or a norm that reaches 0 has come through many powers.
  const ratio = values[0] > 0 ? LOG_FROM_RATIO : LOG_FROM_RATIO ** 2;
  if (!(values[0] >= 0 && positive.at(-1) > ratio * positive[0])) {
    const range = zoom ?? padded(values[0] ?? 0, values.at(-1) ?? 1);
    return {
      settings: { type: "linear", range, nticks: 6, exponentformat: "power" },
      offTheTop: beyond(values.at(-1)),
    };
  }
  const usualTop =
    Math.max(...lines.map((line) => medianOf(line.values)), medianOf(positive)) * BLOW_UP;
  const top = Math.min(positive.at(-1), usualTop);
  const range = zoom ?? padded(Math.log10(positive[0]), Math.log10(top));
  return {
    settings: { type: "log", range, ...logTicks(range) },
    offTheTop: beyond(top),
  };
}

const finiteValuesOf = (curves) =>
  Float64Array.from(curves.flatMap((curve) => [...curve.values]))
    .filter(Number.isFinite)
    .sort();

/** One run of a sweep that diverges must not flatten the others, among which the user has to choose. */
function isBelowCeilingOf(curves) {
  const ruined = new Set(
    curves.filter(({ values }) => !Number.isFinite(values.at(-1))).map(({ run }) => run),
  );
  const sound = finiteValuesOf(curves.filter(({ run }) => !ruined.has(run)));
  return (value) => !sound.length || value <= ROOM_FOR_RUIN * Math.abs(sound.at(-1));
}

function medianOf(values) {
  const finite = values.filter(Number.isFinite).sort();
  return finite[finite.length >> 1] ?? 0;
}

function padded(low, high) {
  const room = (high - low) / 20 || Math.abs(high) / 10 || 1;
  return [low - room, high + room];
}

/** Left to itself, Plotly writes a bare 2 and 5 between the powers. */
function logTicks([low, high]) {
  if (high - low < 2) return { tickformat: ".3~g", nticks: 6 };
  const stride = Math.ceil((high - low) / 6);
  const powers = [];
  for (let power = stride * Math.ceil(low / stride); power <= high; power += stride)
    powers.push(power);
  return { tickvals: powers.map((power) => 10 ** power), ticktext: powers.map(powerOfTen) };
}

function readerOf(lines) {
  const steps = Float64Array.from(new Set(lines.flatMap((line) => [...line.steps]))).sort();
  const describe = ([column]) => {
    const step = steps[column];
    const present = lines.filter((line) => line.steps[0] <= step && step <= line.steps.at(-1));
    const rows = present.map((line) => {
      const at = nearestIndex(line.steps, step);
      const range = line.lows
        ? ` (${figure(line.lows[at], 4)} to ${figure(line.highs[at], 4)})`
        : "";
      const when = line.steps[at] === step ? "" : ` at step ${whole(line.steps[at])}`;
      return `${line.label}: ${figure(line.values[at], 4)}${range}${when}`;
    });
    const heading = `step ${whole(step)}${lines[0].isSmoothed ? ", smoothed" : ""}`;
    return { text: [heading, ...rows].join("\n"), x: step };
  };
  return { columns: steps.length, rows: 1, nearest: (x) => [nearestIndex(steps, x), 0], describe };
}

function legendEntry({ label, colour, dash }) {
  return element(
    "span",
    { class: "labelled" },
    element("i", { style: `border-top: 3px ${dash[1]} ${colour}` }),
    label,
  );
}
