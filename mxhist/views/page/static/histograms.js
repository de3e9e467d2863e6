// The panel with one layer's histograms, which are fetched when it is opened.
import { arrange, byId, byKey, element, groupBy } from "./dom.js";
import { Figures } from "./figure.js";
import { axesFor, drawRidges, ridgesOf } from "./ridges.js";
import { runLabel } from "./runs.js";
import { hideTooltip } from "./tooltip.js";
import { whole } from "./words.js";

const HEIGHT = 200;
const OF_A_BATCH = ["input", "label"];

export class Histograms {
  #figures = new Figures();
  #fetch;
  #onClose;
  #runs = [];
  #name = "";
  #model;
  #subject;
  #opener;
  #lastRequest = 0;

  /** `fetch(run, name)` gives a promise of a run's tensors with that name. */
  constructor(fetch, onClose) {
    this.#fetch = fetch;
    this.#onClose = onClose;
    byId("close").onclick = () => this.close();
    addEventListener("keydown", (event) => event.key === "Escape" && this.close());
  }

  has(name) {
    return this.#having(name).length > 0;
  }

  /** Returns the name of a net's first label, if any was logged. */
  labelIn(model) {
    return this.#runs.flatMap((run) => run.models).find((each) => each.label === model)?.labels[0];
  }

  show(runs) {
    this.#runs = runs;
    return this.#draw();
  }

  /**
   * The histograms of the net `model` come first, since the panel may have room for no others.
   * The focus moves to the panel, and goes back to `opener` when that is closed.
   * With a `subject`, such as "input", other tensors of the same name are left out.
   */
  open(name, model, opener, subject) {
    this.#name = name;
    this.#model = model;
    this.#subject = subject;
    this.#opener = opener;
    hideTooltip();
    this.#clear();
    byId("detail").hidden = false;
    byId("chosen").textContent = subject ? `the ${subject} ${name}` : name;
    byId("waiting").hidden = false;
    // The arrow keys of a list choose as they go, and have to stay with it.
    if (opener.tagName !== "SELECT") byId("close").focus({ preventScroll: true });
    return this.#draw();
  }

  close() {
    if (!this.#name) return;
    this.#name = "";
    const hadFocus = byId("detail").contains(document.activeElement);
    byId("detail").hidden = true;
    hideTooltip();
    this.#clear();
    this.#onClose();
    if (hadFocus) byKey(this.#opener.dataset.key)?.focus();
  }

  #having(name) {
    return this.#runs.filter((run) =>
      run.models.some((model) => model.layers.some((layer) => layer.name === name)),
    );
  }

  #clear() {
    byId("shapes").replaceChildren();
    this.#figures.sweep();
  }

  async #draw() {
    const name = this.#name;
    if (!name) return;
    const request = ++this.#lastRequest;
    const answers = this.#having(name).map(async ({ run }) =>
      (await this.#fetch(run, name)).map((tensor) => ({
        ...tensor,
        run,
        ridges: ridgesOf(tensor),
      })),
    );
    const tensors = (await Promise.all(answers))
      .flat()
      .filter(({ subject }) => !this.#subject || subject === this.#subject);
    if (request !== this.#lastRequest || name !== this.#name) return;
    const views = [...groupBy(tensors, (tensor) => tensor.title).values()].flatMap((alike) => {
      const axes = axesFor(alike.map((tensor) => tensor.ridges));
      return alike.map((tensor, at) => ({ tensor, axis: axes[at] }));
    });
    const run = tensors.find((tensor) => tensor.model === this.#model)?.run;
    const rank = ({ tensor }) => (tensor.model === this.#model ? 0 : tensor.run === run ? 1 : 2);
    // Gluon's first input, label and layer are all named 0, and it is the layer that has a row.
    const isOfBatch = ({ tensor }) => OF_A_BATCH.includes(tensor.subject);
    views.sort((a, b) => isOfBatch(a) - isOfBatch(b) || rank(a) - rank(b));
    const cards = views.map(({ tensor, axis }) => this.#card(tensor, axis));
    byId("waiting").hidden = true;
    arrange(byId("shapes"), cards);
    this.#figures.sweep();
  }

  #card({ title, model, run, ridges, samples }, axis) {
    const figure = this.#figures.obtain(`histograms ${title} of ${model}`);
    const notes = [
      ridges.length < samples && `thinned to ${ridges.length} of ${whole(samples)} samples`,
      ridges.some(axis.isCut) && "goes off the axis",
    ];
    const draw = () =>
      figure.show({
        heading: [element("span", {}, title), runLabel(run, model)],
        description: `${title} of ${this.#name} in ${model}`,
        note: notes.filter(Boolean).join("; "),
        height: HEIGHT,
        onZoom: draw,
        drawing: () => drawRidges(ridges, { ...axis, range: figure.zoom.x ?? axis.range }),
      });
    draw();
    return figure.card;
  }
}
