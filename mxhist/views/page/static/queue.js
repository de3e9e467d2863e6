// Draws figures one at a time, those in view first, so that the page answers meanwhile.
const waiting = new Set();
let drawing = null;
let plotlyLoaded;

export function drawAfter(loaded) {
  plotlyLoaded = loaded;
}

export function enqueue(figure) {
  waiting.add(figure);
  delete document.body.dataset.ready;
  drawing ??= drawAll();
}

/** Waits until all is drawn, and then says so in `data-ready`. */
export async function allDrawn() {
  await drawing;
  document.body.dataset.ready = "true";
}

async function drawAll() {
  await plotlyLoaded;
  while (waiting.size) {
    await new Promise((resume) => setTimeout(resume));
    const next = [...waiting].find((figure) => isInView(figure.card)) ?? [...waiting][0];
    waiting.delete(next);
    await next.draw().catch(reportError);
  }
  drawing = null;
  document.body.dataset.ready = "true";
}

function isInView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}
