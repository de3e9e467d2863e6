// One layer's histograms over time, as ridges with the first step at the back.
const KINDS = { parameter: "Values", gradient: "Gradient", activation: "Activations", input: "Input", histogram: "Values" };

function ridgesOf([, , steps, figures, bars]) {
  return Array.from(array(steps), (step, at) => {
    const [nonFinite, min, max, low, high] = array(figures).subarray(5 * at, 5 * at + 5);
    return { step, nonFinite, min, max, low, high, bars: array(bars).subarray(data.bars * at, data.bars * (at + 1)) };
  });
}

// Linear round the usual values and logarithmic far from them, so that no one step flattens the rest.
function axisFor(ridges) {
  const drawn = ridges.filter((ridge) => Number.isFinite(ridge.low));
  const widths = drawn.map((ridge) => ridge.high - ridge.low).filter((width) => width > 0);
  const unit = widths.length ? Float64Array.from(widths).sort()[widths.length >> 2] : 1;
  const first = drawn[0] ?? { low: 0, high: 0 }, middle = (first.low + first.high) / 2;
  const centre = Math.abs(middle) > 2 * unit ? +middle.toPrecision(2) : 0;
  const place = (value) => Math.asinh((value - centre) / unit);
  const ends = [Math.min(...drawn.map((ridge) => place(ridge.low)), -0.05), Math.max(...drawn.map((ridge) => place(ridge.high)), 0.05)];
  const width = ends[1] - ends[0], digits = centre ? 4 : 1;
  const ticks = [0.05, 0.275, 0.5, 0.725, 0.95].map((share) => ends[0] + share * width).filter((at) => Math.abs(at) > width / 8);
  const values = [centre, ...ticks.map((at) => +(centre + unit * Math.sinh(at)).toPrecision(digits))];
  return { place, width, range: [ends[0] - width / 30, ends[1] + width / 30], tickvals: values.map(place), ticktext: values.map((value) => (centre ? String(value) : figure(value).replace(".00e", "e"))) };
}

function drawRidges(plot, ridges, { place, width, ...xaxis }) {
  const tall = Math.max(ridges.length / 7, 0.9);
  const traces = ridges.map((ridge, at) => {
    const spoiled = ridge.nonFinite ? `<br>${figure(ridge.nonFinite)} values are NaN or inf` : "";
    if (!Number.isFinite(ridge.low)) {
      return { x: xaxis.range, y: [-at, -at], mode: "lines+markers", marker: { symbol: "x", size: 5 }, line: { color: ALARM, width: 1.5 }, hoverinfo: "text", text: `step ${ridge.step}${spoiled}` };
    }
    const x = Array.from(ridge.bars, (_, bar) => place(ridge.low + ((ridge.high - ridge.low) * (bar + 0.5)) / data.bars));
    const age = ridges.length > 1 ? at / (ridges.length - 1) : 1;
    return {
      x: [place(ridge.low) - width / 400, ...x, place(ridge.high) + width / 400], y: [0, ...ridge.bars, 0].map((bar) => (tall * bar) / 255 - at),
      mode: "lines", fill: "toself", fillcolor: ridge.nonFinite ? ALARM : `hsl(205, 70%, ${82 - 48 * age}%)`,
      line: { color: ridge.low === ridge.high ? "#0072b2" : "#fff", width: 0.8 }, hoveron: "fills", hoverinfo: "text",
      text: `step ${ridge.step}<br>min ${figure(ridge.min)}, max ${figure(ridge.max)}${spoiled}`,
    };
  });
  const labelled = ridges.map((_, at) => at).filter((at) => at % Math.ceil(ridges.length / 6) === 0);
  Plotly.newPlot(plot, traces, layout(260, {
    xaxis: { ...xaxis, zeroline: false },
    yaxis: { title: { text: "step" }, zeroline: false, tickvals: labelled.map((at) => -at), ticktext: labelled.map((at) => String(ridges[at].step)) },
  }), CONFIG);
}

function drawShapes(name) {
  const found = data.models.flatMap((model) => model.shapes.filter((each) => each[1] === name).map((each) => ({ model, kind: each[0], ridges: ridgesOf(each) })));
  clear(byId("shapes"));
  Object.assign(byId("detail"), { hidden: !found.length, className: "open" });
  byId("chosen").textContent = `Histograms of ${name}, without the outer 0.5% at each end`;
  byId("choice").value = name;
  for (const kind of Object.keys(KINDS)) {
    const same = found.filter((each) => each.kind === kind);
    same.forEach((each) => Object.assign(each, { axis: axisFor(same.flatMap((other) => other.ridges)), plot: card(byId("shapes"), KINDS[kind], data.models.length > 1 ? each.model.label : "") }));
  }
  found.forEach((each) => drawRidges(each.plot, each.ridges, each.axis));
}
