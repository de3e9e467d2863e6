// Starts the page in TensorBoard's frame, and keeps it up to date.
import { element } from "./dom.js";
import { Page, showError } from "./page.js";
import { drawAfter } from "./queue.js";

// In milliseconds.
const PAUSE = 2500;
const PAUSE_WHILE_READING = 400;

/** Addresses are relative, so that they hold under any `--path_prefix`. */
async function get(route, query = {}) {
  const response = await fetch(`${new URL(route, import.meta.url)}?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error(`${response.status} ${response.statusText}`);
  return response;
}

const json = async (route, query) => (await get(route, query)).json();

function load(node) {
  return new Promise((resolve, reject) => {
    document.head.append(Object.assign(node, { onload: resolve, onerror: reject }));
  });
}

function followTheme(page) {
  const around = parent.document.body;
  const follow = () => page.setTheme(around.classList.contains("dark-mode")).catch(showError);
  new MutationObserver(follow).observe(around, { attributeFilter: ["class"] });
  follow();
}

/** TensorBoard calls this. */
export async function render() {
  const [body] = await Promise.all([
    get("body.html"),
    load(element("link", { rel: "stylesheet", href: "page.css" })),
    load(element("link", { rel: "stylesheet", href: "figures.css" })),
  ]);
  document.body.innerHTML = await body.text();
  const page = new Page({
    index: () => json("index"),
    run: (run) => json("run", { run }),
    histograms: (run, layer) => json("histograms", { run, layer }),
  });
  followTheme(page);
  drawAfter(load(element("script", { src: "plotly.js" })));
  for (;;) {
    // While nobody looks, the server reads nothing.
    const isSeen = !document.hidden && document.body.clientWidth > 0;
    const index = isSeen ? await page.refresh().catch(showError) : undefined;
    await new Promise((resume) =>
      setTimeout(resume, index?.is_reading || !isSeen ? PAUSE_WHILE_READING : PAUSE),
    );
  }
}
