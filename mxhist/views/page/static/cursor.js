// Reads a figure's values, with the pointer or with the keyboard.
//
// A figure has a `reader`, which sees it as a grid of cells, each [column, row]:
//   columns, rows     the size of the grid
//   nearest(x, y)     the cell at a point of the axes
//   describe(cell)    {text, x, y}; with no y, the cell is as tall as the figure
//   choose(cell)      optional: what a click or Enter does
import { element } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const LEAP = 10;
const LEAST_DRAG = 8; // In pixels, as for Plotly.
const MOVES = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  PageUp: [0, -LEAP],
  PageDown: [0, LEAP],
  Home: [-Infinity, 0],
  End: [Infinity, 0],
};

export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

export class Cursor {
  #figure;
  #cell = [0, 0];
  #mark = element("div", { class: "cursor", hidden: true });

  constructor(figure) {
    this.#figure = figure;
    const { frame } = figure;
    frame.append(this.#mark);
    frame.onpointermove = (event) => this.#point(event);
    frame.onpointerleave = frame.onblur = () => this.#hide();
    frame.onkeydown = (event) => this.#press(event);
    frame.onfocus = () =>
      frame.matches(":focus-visible") && requestAnimationFrame(() => this.#move(0, 0));
    let pressed;
    frame.onpointerdown = (event) => (pressed = event);
    frame.onclick = (event) => {
      // A drag, which zooms, ends in a click too.
      const distance = Math.hypot(
        event.clientX - pressed?.clientX,
        event.clientY - pressed?.clientY,
      );
      if (distance < LEAST_DRAG && this.#point(event)) this.#choose();
    };
  }

  /** Returns whether the pointer is at a cell. */
  #point({ clientX, clientY }) {
    const { frame, reader } = this.#figure;
    const box = frame.getBoundingClientRect();
    const point = reader && this.#figure.pointAt(clientX - box.left, clientY - box.top);
    if (!point) {
      this.#hide();
      return false;
    }
    this.#cell = reader.nearest(...point);
    this.#show([clientX, clientY]);
    return true;
  }

  #press(event) {
    if (!this.#figure.reader || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape") {
      this.#hide();
    } else if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      this.#choose();
    } else if (event.key in MOVES) {
      event.preventDefault();
      this.#move(...MOVES[event.key].map((cells) => (event.shiftKey ? LEAP * cells : cells)));
    }
  }

  #move(right, down) {
    const { reader } = this.#figure;
    if (!reader) return;
    const [column, row] = this.#cell;
    this.#cell = [
      clamp(column + right, 0, reader.columns - 1),
      clamp(row + down, 0, reader.rows - 1),
    ];
    this.#show();
  }

  #choose() {
    const { reader } = this.#figure;
    if (!reader.choose) return;
    this.#move(0, 0); // A filter may have left fewer rows.
    this.#hide();
    reader.choose(this.#cell);
  }

  #show(pointer) {
    const { text, x, y } = this.#figure.reader.describe(this.#cell);
    const [left, top] = this.#figure.pixelOf(x, y);
    this.#mark.hidden = false;
    this.#mark.classList.toggle("tall", y === undefined);
    Object.assign(this.#mark.style, { left: `${left}px`, top: `${top}px` });
    if (!pointer) this.#mark.scrollIntoView({ block: "nearest" });
    const box = this.#figure.frame.getBoundingClientRect();
    showTooltip(text, ...(pointer ?? [box.left + left, box.top + top]));
  }

  #hide() {
    this.#mark.hidden = true;
    hideTooltip();
  }
}
