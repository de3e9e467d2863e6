// Starts the page in a report, which holds all of its data.
import { byId } from "./dom.js";
import { Page } from "./page.js";

const { index, runs } = JSON.parse(byId("data").textContent);
const byName = new Map(runs.map((run) => [run.name, run]));
const page = new Page({
  index: async () => index,
  run: async (name) => byName.get(name).packet,
  histograms: async (run, layer) => new Map(byName.get(run).histograms).get(layer),
});

const darkness = matchMedia("(prefers-color-scheme: dark)");
darkness.onchange = () => page.setTheme(darkness.matches);
darkness.onchange();
page.refresh();
