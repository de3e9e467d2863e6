// Draws one map of layer by step.
import { clamp } from "./cursor.js";
import { themed } from "./dom.js";
import { MARGIN, findingShapes, stepAxis } from "./figure.js";
import { labeller } from "./labels.js";
import { MISSING } from "./scale.js";
import { indexUpTo } from "./series.js";
import { NON_FINITE, stepSpan, whole } from "./words.js";

const ROW_HEIGHT = 17;
const USUAL_HEIGHT = 380;
const LABELS_SHARE = 0.5; // Of the card's width.
const MOST_CROSSES = 30;
const LAST_COLUMN_SHARE = 0.02; // Of the axis, so that a sample of the very last step can be seen.

/** Every row gets a pixel at least. */
export const heightFor = (rows) =>
  MARGIN.t + MARGIN.b + Math.max(Math.min(ROW_HEIGHT * Math.max(rows, 3), USUAL_HEIGHT), rows);

/** A sample is drawn from its step up to the next, so nothing shows before it happened. */
export function lastEdge(model, map, lastStepOfAll) {
  const lastColumn = map.firsts.at(-1) + Math.max(1, LAST_COLUMN_SHARE * lastStepOfAll);
  return Math.max(model.last_step, map.lasts.at(-1), lastColumn);
}

export function drawMap(width, view) {
  const { map, rows, scale, steps, height, findings, chosen, zoom } = view;
  const edges = [...map.firsts, view.lastEdge];
  const range = zoom.y ?? [rows.length - 0.5, -0.5];
  const labelsWidth = Math.min(view.widestLabel, LABELS_SHARE * width);
  const cells = {
    type: "heatmap",
    x: edges,
    y: [...rows.keys(), rows.length].map((row) => row - 0.5),
    z: rows.map((row) => row.values.map((value) => scale.shade(value))),
    ...scale.traceSettings(),
  };
  const layout = {
    margin: { ...MARGIN, l: Math.max(labelsWidth, MARGIN.l) },
    plot_bgcolor: themed("page"),
    xaxis: { ...stepAxis(zoom.x ?? steps), showgrid: false },
    yaxis: { range, showgrid: false, ticks: "", ...labels(rows, range, height, labelsWidth) },
    shapes: [
      ...findingShapes(findings, () => themed("on-map")),
      ...spoiledLines(map),
      ...outline(rows, chosen),
    ],
  };
  return { traces: [cells, crosses(view)], layout, reader: readerOf(view, edges) };
}

function labels(rows, [bottom, top], height, width) {
  const first = Math.max(Math.ceil(top), 0);
  const last = Math.min(Math.floor(bottom), rows.length - 1);
  const stride = Math.ceil(
    ((last - first + 1) * (ROW_HEIGHT - 2)) / (height - MARGIN.t - MARGIN.b),
  );
  const tickvals = [];
  for (let row = first; row <= last; row += stride) tickvals.push(row);
  const labelOf = labeller(
    rows.map((row) => row.layer),
    width,
  );
  return { tickvals, ticktext: tickvals.map((row) => labelOf(rows[row].layer)) };
}

/** A gradient may be NaN between two samples. Its norm tells when, and a finding tells where. */
function spoiledLines(map) {
  const line = { color: themed("alarm"), width: 3 };
  return map.spoiled_steps.map((step) => ({
    type: "line",
    yref: "paper",
    x0: step,
    x1: step,
    y0: 0,
    y1: 1,
    line,
  }));
}

function spoiledStepOf(layer, { map, findings }) {
  const isOfLayer = ({ kind, name, step }) =>
    kind === "non_finite" && name === layer.name && map.spoiled_steps.includes(step);
  return findings.find(isOfLayer)?.step;
}

/** Marks where each layer first holds NaN or inf. */
function crosses(view) {
  const { map, rows } = view;
  const firsts = rows
    .map((row, y) => ({
      y,
      x: spoiledStepOf(row.layer, view) ?? map.firsts[row.values.findIndex(Number.isNaN)],
    }))
    .filter(({ x }) => x !== undefined);
  const stride = Math.ceil(firsts.length / MOST_CROSSES);
  const earliest = firsts.find(({ x }) => firsts.every((other) => x <= other.x));
  const marks = firsts.filter((mark, at) => at % stride === 0 || mark === earliest);
  return {
    x: marks.map(({ x }) => x),
    y: marks.map(({ y }) => y),
    mode: "markers",
    marker: { symbol: "x", size: 10, color: themed("alarm"), line: { color: "#fff", width: 1 } },
  };
}

function outline(rows, chosen) {
  const row = rows.findIndex(({ layer }) => layer.name === chosen);
  const line = { color: themed("text"), width: 2 };
  return row < 0
    ? []
    : [{ type: "rect", xref: "paper", x0: 0, x1: 1, y0: row - 0.5, y1: row + 0.5, line }];
}

function readerOf(view, edges) {
  const { statistic, map, rows, scale, onChoose } = view;
  function describe([column, row]) {
    const { layer, values } = rows[row];
    const [first, last] = [map.firsts[column], map.lasts[column]];
    const value = values[column] === MISSING ? "not logged" : scale.text(values[column]);
    const spoiled = map.spoiled_steps.find(
      (step) => step > (map.lasts[column - 1] ?? -1) && step < edges[column + 1],
    );
    const whose = spoiled === spoiledStepOf(layer, view) ? "this gradient" : "the net's gradient";
    const lines = [
      layer.type ? `${layer.name} (${layer.type})` : layer.name,
      `${statistic.title}: ${value}`,
      `${first === last ? "" : "largest in "}${stepSpan(first, last)}`,
      spoiled !== undefined && `At step ${whole(spoiled)}, ${whose} held ${NON_FINITE}.`,
    ];
    return { text: lines.filter(Boolean).join("\n"), x: (first + edges[column + 1]) / 2, y: row };
  }
  return {
    columns: map.firsts.length,
    rows: rows.length,
    nearest: (x, y) => [indexUpTo(map.firsts, x), clamp(Math.round(y), 0, rows.length - 1)],
    describe,
    choose: ([, row]) => onChoose(rows[row].layer.name),
  };
}
