// The maps of layer by step: a group for each statistic, in which each net keeps its place.
import { arrange, byId, element, fill } from "./dom.js";
import { Figures } from "./figure.js";
import { matching } from "./filter.js";
import { drawMap, heightFor, lastEdge } from "./heatmap.js";
import { labelWidth } from "./labels.js";
import { runLabel } from "./runs.js";
import { Scale } from "./scale.js";
import { counted, shortener, whole } from "./words.js";

const TYPING_PAUSE = 200; // In milliseconds.
const LONGEST_CHOICE = 60; // In letters.

export class Maps {
  #figures = new Figures();
  #groups = new Map();
  #statistics = [];
  #models = [];
  #chosen = "";
  #zoomedSteps;
  #onChoose;

  /** `onChoose(name, node, label)` gets a layer, the element where it was picked, and its net. */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    let typing;
    byId("filter").oninput = () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.#changeRows(), TYPING_PAUSE);
    };
    byId("minor").onchange = () => this.#changeRows();
    byId("choice").onchange = ({ target }) => onChoose(target.value, target);
    byId("reset-maps").onclick = () => {
      this.#zoomedSteps = undefined;
      this.#changeRows();
    };
  }

  show(statistics, runs) {
    this.#statistics = statistics;
    this.#models = runs.flatMap((run) => run.models.map((model) => ({ ...model, run })));
    this.#draw();
  }

  outline(name) {
    this.#chosen = name;
    this.#draw();
  }

  /** Returns the card of a map of that net with a row for the layer, of `statistic` if possible. */
  cardOf(label, name, statistic) {
    const model = this.#models.find((each) => each.label === label);
    if (!model) return undefined;
    const having = model.maps.filter((map) =>
      map.rows.some((row) => model.layers[row].name === name),
    );
    return [...having.filter((map) => map.statistic === statistic), ...having, ...model.maps]
      .map((map) => this.#figures.get(keyOf(model, map))?.card)
      .find(Boolean);
  }

  #changeRows() {
    this.#figures.resetZoom();
    this.#draw();
  }

  #draw() {
    const wanted = matching(
      this.#models.flatMap((model) => model.layers),
      byId("filter").value,
    );
    const drawn = this.#models.filter((model) => model.maps.length);
    const nets = drawn.filter((model) => !model.is_aside);
    // Histograms that were logged beside a watched net may count epochs, and get an axis of their own.
    const asides = drawn.filter((model) => model.is_aside);
    const groups = [
      ...this.#statistics.map((statistic) => this.#group(statistic, nets, wanted)),
      ...this.#statistics.map((statistic) => this.#group(statistic, asides, wanted)),
    ];
    byId("layers").hidden = !this.#models.length;
    byId("maps").className = nets.length === 1 ? "grid" : "";
    arrange(byId("maps"), groups.filter(Boolean));
    this.#figures.sweep();
    byId("no-layer").hidden = wanted.size > 0;
    byId("reset-maps").hidden = !this.#zoomedSteps && !this.#figures.isZoomed();
    this.#offer([...new Set([...wanted].map((layer) => layer.name))]);
  }

  #offer(names) {
    const shorten = shortener(names);
    const options = names.map(
      (name) =>
        new Option(
          shorten(name, (text) => text.length <= LONGEST_CHOICE),
          name,
        ),
    );
    fill(byId("choice"), [new Option("Histograms of…", ""), ...options]);
    byId("choice").value = names.includes(this.#chosen) ? this.#chosen : "";
  }

  #group(statistic, models, wanted) {
    const views = models.map((model) => {
      const map = model.maps.find((each) => each.statistic === statistic.name);
      return { model, map, rows: map ? this.#rowsOf(model, map, wanted) : [] };
    });
    const rows = views.flatMap((view) => view.rows);
    if (!rows.length) return null;
    const lastStep = Math.max(...models.map((model) => model.last_step));
    const starts = models.flatMap((model) => model.maps.map((map) => map.firsts[0]));
    const ends = models.flatMap((model) => model.maps.map((map) => lastEdge(model, map, lastStep)));
    const shared = {
      statistic,
      steps: [Math.min(0, ...starts), Math.max(...ends)],
      scale: new Scale(statistic, rows),
      height: heightFor(Math.max(...views.map((view) => view.rows.length))),
      widestLabel: rows.reduce((most, row) => Math.max(most, labelWidth(row.layer)), 0),
    };
    const cards = views.map((view) =>
      view.rows.length
        ? this.#card({ ...view, ...shared, lastEdge: lastEdge(view.model, view.map, lastStep) })
        : emptyCard(view),
    );

    const key = `${statistic.name} ${models[0].is_aside}`;
    if (!this.#groups.has(key)) this.#groups.set(key, newGroup(statistic));
    const group = this.#groups.get(key);
    fill(group.querySelector(".legend"), shared.scale.legend());
    arrange(group.querySelector(".grid"), cards);
    return group;
  }

  #rowsOf(model, map, wanted) {
    const width = map.firsts.length;
    const rows = Array.from(map.rows, (layer, at) => ({
      layer: model.layers[layer],
      values: map.values.subarray(at * width, (at + 1) * width),
    })).filter(({ layer }) => wanted.has(layer));
    const major = rows.filter(({ layer }) => !layer.is_minor);
    const holdNan = (some) => some.some((row) => row.values.some(Number.isNaN));
    if (byId("minor").checked || !major.length || (holdNan(rows) && !holdNan(major))) return rows;
    return rows.filter(({ layer }) => !layer.is_minor || layer.name === this.#chosen);
  }

  #card(view) {
    const { model, map } = view;
    const figure = this.#figures.obtain(keyOf(model, map));
    const columns = map.firsts.length;
    figure.show({
      heading: [runLabel(model.run.run, model.label)],
      description: `${view.statistic.title} in ${model.label}`,
      note:
        columns < map.samples
          ? `${counted(map.samples, "sample")}, thinned to the largest of ${whole(columns)} stretches`
          : "",
      height: view.height,
      onZoom: ({ x, y }) => {
        if (!model.is_aside) {
          // All nets' maps share the zoom of the steps. A double click gives neither `x` nor `y`.
          if (x || !y) this.#zoomedSteps = x;
          figure.zoom = { y };
        }
        this.#draw();
      },
      drawing: (width) =>
        drawMap(width, {
          ...view,
          chosen: this.#chosen,
          findings: model.run.findings.filter((finding) => finding.model === model.label),
          zoom: model.is_aside ? figure.zoom : { ...figure.zoom, x: this.#zoomedSteps },
          onChoose: (name) => this.#onChoose(name, figure.frame, model.label),
        }),
    });
    return figure.card;
  }
}

const keyOf = (model, map) => `map ${map.statistic} of ${model.label}`;

function newGroup({ title, meaning }) {
  const heading = element("h3", {}, title, element("small", {}, meaning));
  const header = element("header", {}, heading, element("div", { class: "legend" }));
  return element("div", { class: "group" }, header, element("div", { class: "grid" }));
}

function emptyCard({ model, map }) {
  const heading = element("h4", {}, runLabel(model.run.run, model.label));
  return element(
    "div",
    { class: "card empty" },
    heading,
    element("p", { class: "note" }, map ? "No layer matches." : "Not logged."),
  );
}
