// Draws one tensor's histograms as ridges, with the first step at the back.
import { clamp } from "./cursor.js";
import { themed } from "./dom.js";
import { NON_FINITE, figure, whole } from "./words.js";

const TALLEST_BAR = 255;
const MOST_LABELS = 6;
const MOST_RATIO_ON_ONE_AXIS = 30;
const NARROW_SHARE = 0.08;
// The axis ends at so many times the reach of most ridges. What lies beyond is heaped at its end.
const USUAL_SHARE = 0.9;
const FURTHEST_BEYOND_USUAL = 100;

export function ridgesOf({ steps, non_finite, ends, bars }) {
  const width = bars.length / steps.length;
  return Array.from(steps, (step, at) => {
    const [min, max, low, high] = ends.subarray(4 * at, 4 * at + 4);
    return {
      step,
      nonFinite: non_finite[at],
      min,
      max,
      low,
      high,
      bars: bars.subarray(width * at, width * (at + 1)),
    };
  });
}

/** Returns an axis for each list of ridges. They share one, unless some would be mere lines on it. */
export function axesFor(lists) {
  const units = lists.map(usualWidth).filter(Boolean);
  const areAlike = Math.max(...units) < MOST_RATIO_ON_ONE_AXIS * Math.min(...units);
  return lists.map((ridges) => axisFor(areAlike ? lists.flat() : ridges));
}

function usualWidth(ridges) {
  const widths = Float64Array.from(ridges, (ridge) => ridge.high - ridge.low).filter(
    (width) => width > 0,
  );
  return widths.sort()[widths.length >> 2];
}

/** Linear round the usual values and logarithmic far from them, so that no one step flattens the rest. */
function axisFor(ridges) {
  const drawn = ridges.filter((ridge) => Number.isFinite(ridge.low));
  const unit = usualWidth(ridges) ?? 1;
  const first = drawn[0] ?? { low: 0, high: 0 };
  const middle = (first.low + first.high) / 2;
  const isFarFromZero = Math.abs(middle) > 2 * Math.max(unit, first.high - first.low);
  const digits = isFarFromZero
    ? Math.min(2 + Math.ceil(Math.log10(Math.abs(middle) / unit)), 8)
    : 1;
  const centre = isFarFromZero ? +middle.toPrecision(digits - 1) : 0;
  const unbounded = (value) => Math.asinh((value - centre) / unit);
  const reaches = Float64Array.from(drawn, ({ low, high }) =>
    Math.max(-unbounded(low), unbounded(high)),
  ).sort();
  const reach = reaches[Math.floor(USUAL_SHARE * reaches.length)] + Math.log(FURTHEST_BEYOND_USUAL);
  const place = (value) => clamp(unbounded(value), -reach, reach) || 0;
  const low = Math.min(...drawn.map((ridge) => place(ridge.low)), -0.05);
  const high = Math.max(...drawn.map((ridge) => place(ridge.high)), 0.05);
  const width = high - low;
  const places = [0.05, 0.275, 0.5, 0.725, 0.95].map((share) => low + share * width);
  const others = places
    .filter((at) => Math.abs(at) > width / 8)
    .map((at) => centre + unit * Math.sinh(at));
  const ticks = [...new Set([centre, ...others.map((value) => +value.toPrecision(digits))])];
  return {
    place,
    isCut: (ridge) => Math.max(-unbounded(ridge.low), unbounded(ridge.high)) > reach,
    range: [low - width / 20, high + width / 20],
    tickvals: ticks.map(place),
    ticktext: ticks.map((value) => figure(value, digits)),
  };
}

export function drawRidges(ridges, { place, range, tickvals, ticktext }) {
  const xaxis = { range, tickvals, ticktext, tickangle: 0 };
  const tall = Math.max(ridges.length / 7, 0.9);
  const foot = (xaxis.range[1] - xaxis.range[0]) / 400;
  const traces = ridges.map((ridge, at) => {
    if (!Number.isFinite(ridge.low)) {
      const line = { color: themed("alarm"), width: 2 };
      return {
        x: xaxis.range,
        y: [-at, -at],
        mode: "lines+markers",
        marker: { symbol: "x" },
        line,
      };
    }
    const barWidth = (ridge.high - ridge.low) / ridge.bars.length;
    const centres = Array.from(ridge.bars, (_, bar) => place(ridge.low + (bar + 0.5) * barWidth));
    // The outline that parts a ridge from those behind it would hide a narrow one.
    const isNarrow =
      place(ridge.high) - place(ridge.low) < NARROW_SHARE * (xaxis.range[1] - xaxis.range[0]);
    const age = ridges.length > 1 ? at / (ridges.length - 1) : 1;
    const colour = ridge.nonFinite ? themed("alarm") : `hsl(205, 70%, ${78 - 40 * age}%)`;
    return {
      x: [place(ridge.low) - foot, ...centres, place(ridge.high) + foot],
      y: [0, ...ridge.bars, 0].map((bar) => (tall * bar) / TALLEST_BAR - at),
      mode: "lines",
      fill: "toself",
      fillcolor: colour,
      line: { color: isNarrow ? colour : themed("card"), width: 0.8 },
    };
  });
  const labelled = [...ridges.keys()].filter(
    (at) => at % Math.ceil(ridges.length / MOST_LABELS) === 0,
  );
  const yaxis = {
    range: [0.8 - ridges.length - tall / 10, 1.05 * tall],
    fixedrange: true,
    tickvals: labelled.map((at) => -at),
    ticktext: labelled.map((at) => whole(ridges[at].step)),
  };
  const reader = {
    columns: 1,
    rows: ridges.length,
    nearest: (_, y) => [0, clamp(Math.ceil(-y), 0, ridges.length - 1)],
    describe: ([, at]) => ({ text: describe(ridges[at]), x: xaxis.range[0], y: -at }),
  };
  return { traces, layout: { xaxis, yaxis }, reader };
}

function describe({ step, min, max, nonFinite }) {
  const lines = [`step ${whole(step)}`];
  if (Number.isFinite(min)) lines.push(`min ${figure(min, 4)}, max ${figure(max, 4)}`);
  if (nonFinite > 0)
    lines.push(`${whole(nonFinite)} ${nonFinite === 1 ? "value is" : "values are"} ${NON_FINITE}`);
  else if (nonFinite < 0) lines.push(`Some values are ${NON_FINITE}`);
  return lines.join("\n");
}
