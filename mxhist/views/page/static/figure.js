// A card with a plot. It lives as long as it is shown, and so keeps its zoom when the data grows.
import { Cursor, clamp } from "./cursor.js";
import { element, fill, themed } from "./dom.js";
import { enqueue } from "./queue.js";

export const FONT = { family: "system-ui, sans-serif", size: 11 };
export const MARGIN = { l: 56, r: 14, t: 12, b: 26, pad: 2, autoexpand: false };
const CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisRangeEntryBoxes: false,
};

export class Figure {
  /** The ranges that the user has dragged out, as `x` and `y`. */
  zoom = {};
  /** What the cursor reads. */
  reader = null;
  #plot = element("div");
  #heading = element("h4");
  #layout;
  #drawing;
  #onZoom;
  #resizing = new ResizeObserver(
    () => this.frame.clientWidth !== this.#layout?.width && enqueue(this),
  );

  constructor(key) {
    this.frame = element(
      "div",
      { class: "frame", tabindex: 0, role: "application", "data-key": key },
      this.#plot,
    );
    this.footer = element("div", { class: "legend" });
    this.card = element("div", { class: "card" }, this.#heading, this.frame, this.footer);
    new Cursor(this);
    this.#resizing.observe(this.frame);
  }

  /** `drawing(width)` returns {traces, layout, reader}, and is called once it is this figure's turn. */
  show({ heading, note, description, height, drawing, onZoom }) {
    fill(this.#heading, [...heading, element("small", {}, note)]);
    this.frame.style.height = `${height}px`;
    this.frame.setAttribute("aria-label", `${description}. The arrow keys read its values.`);
    this.#drawing = drawing;
    this.#onZoom = onZoom;
    enqueue(this);
  }

  async draw() {
    const { clientWidth: width, clientHeight: height } = this.frame;
    if (!width) return;
    const { traces, layout, reader } = this.#drawing(width);
    const isNew = !this.#layout;
    const axis = { gridcolor: themed("grid"), zeroline: false, automargin: false };
    this.#layout = {
      width,
      height,
      margin: MARGIN,
      font: { ...FONT, color: themed("text") },
      paper_bgcolor: themed("card"),
      plot_bgcolor: themed("card"),
      showlegend: false,
      hovermode: false,
      // A finger has to scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    };
    await Plotly.react(this.#plot, traces, structuredClone(this.#layout), CONFIG);
    this.reader = reader;
    if (isNew) this.#listenForZoom();
  }

  remove() {
    this.#resizing.disconnect();
    this.card.remove();
    if (this.#layout) Plotly.purge(this.#plot);
  }

  /** Returns the point of the axes at a pixel of the frame. A row's label counts as its left end. */
  pointAt(left, top) {
    const { width, height, margin, xaxis, yaxis } = this.#layout;
    const across = clamp((left - margin.l) / (width - margin.l - margin.r), 0, 1);
    const up = (height - margin.b - top) / (height - margin.t - margin.b);
    return up >= 0 && up <= 1 ? [between(xaxis.range, across), between(yaxis.range, up)] : null;
  }

  pixelOf(x, y) {
    const { width, height, margin, xaxis, yaxis } = this.#layout;
    const up = y === undefined ? 1 : shareOf(yaxis.range, y);
    return [
      margin.l + shareOf(xaxis.range, x) * (width - margin.l - margin.r),
      height - margin.b - up * (height - margin.t - margin.b),
    ];
  }

  #listenForZoom() {
    const zoomTo = (zoom) => {
      this.zoom = zoom;
      this.#onZoom?.(zoom);
    };
    // The browser counts the clicks, since Plotly takes a drag and a quick click for a double click.
    this.frame.addEventListener("click", ({ detail }) => detail === 2 && zoomTo({}));
    this.#plot.on("plotly_relayout", (change) => {
      const changed = ["x", "y"].filter((name) =>
        Object.keys(change).some((key) => key.startsWith(`${name}axis.range`)),
      );
      const ranges = changed.map((name) => [name, [...this.#plot.layout[`${name}axis`].range]]);
      if (ranges.length) zoomTo({ ...this.zoom, ...Object.fromEntries(ranges) });
    });
  }
}

const between = ([low, high], share) => low + share * (high - low);
const shareOf = ([low, high], value) => clamp((value - low) / (high - low), 0, 1);

/** The figures of one part of the page, by key. */
export class Figures extends Map {
  obtain(key) {
    if (!this.has(key)) this.set(key, new Figure(key));
    return this.get(key);
  }

  /** Frees those that are no longer on the page. */
  sweep() {
    for (const [key, figure] of this) {
      if (figure.card.isConnected) continue;
      figure.remove();
      this.delete(key);
    }
  }

  isZoomed() {
    return [...this.values()].some(({ zoom }) => zoom.x || zoom.y);
  }

  resetZoom() {
    for (const figure of this.values()) figure.zoom = {};
  }
}

/** A dotted line where each finding begins, and a bar along the top for as long as one that ended went on. */
export function findingShapes(findings, colourOf) {
  return findings.flatMap((finding) => {
    const color = colourOf(finding);
    const line = { type: "line", yref: "paper", x0: finding.step, y1: 1 };
    const start = { ...line, x1: finding.step, y0: 0, line: { color, width: 1.5, dash: "dot" } };
    if (finding.until === null) return [start];
    return [start, { ...line, x1: finding.until, y0: 1, line: { color, width: 4 } }];
  });
}

export function stepAxis(range) {
  const FEW_STEPS = 8; // Plotly would put ticks between them.
  return { range, dtick: range[1] - range[0] < FEW_STEPS ? 1 : undefined, separatethousands: true };
}
