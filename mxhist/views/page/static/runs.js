// How a run is shown: one colour, which it keeps whatever else is shown, and a name that fits a legend.
import { element, swatch } from "./dom.js";
import { shortener } from "./words.js";

// These are told apart on a light and a dark ground, and none is the red of NaN.
const PALETTE = [
  "#1f83c9",
  "#e69f00",
  "#00a879",
  "#cc79a7",
  "#7b5be6",
  "#8c6d31",
  "#56c9e9",
  "#8fb021",
  "#7f8a99",
  "#f0703c",
];
const GOLDEN_ANGLE = 137.5;
const LONGEST_NAME = 36;
const numbers = new Map();
let shortNames = new Map();

export function introduceRuns(names) {
  const shorten = shortener(names, "");
  shortNames = new Map(
    names.map((name) => [name, shorten(name, (text) => text.length <= LONGEST_NAME)]),
  );
  for (const name of names) {
    if (!numbers.has(name)) numbers.set(name, numbers.size);
  }
}

export function colourOf(run) {
  const number = numbers.get(run);
  return (
    PALETTE[number] ??
    `hsl(${Math.round(number * GOLDEN_ANGLE) % 360}, 55%, ${40 + 10 * (number % 3)}%)`
  );
}

/** `label` is the run's name, and may go on with a stage or a prefix. */
export const shortLabel = (run, label = run) => shortNames.get(run) + label.slice(run.length);

export const runLabel = (run, label = run) =>
  element(
    "span",
    { class: "labelled", title: label },
    swatch(colourOf(run)),
    shortLabel(run, label),
  );
