// The page's one tooltip. Screen readers say its text.
import { byId } from "./dom.js";

const GAP = 14;
const MARGIN = 6;

export function showTooltip(text, x, y) {
  const tip = byId("tip");
  const { clientWidth, clientHeight } = document.documentElement;
  tip.textContent = text;
  tip.hidden = false;
  tip.style.left = tip.style.top = "0";
  tip.style.left = `${beside(x, tip.offsetWidth, clientWidth)}px`;
  tip.style.top = `${beside(y, tip.offsetHeight, clientHeight)}px`;
}

export function hideTooltip() {
  byId("tip").hidden = true;
}

function beside(point, size, room) {
  const start = point + GAP + size <= room - MARGIN ? point + GAP : point - GAP - size;
  return Math.max(Math.min(start, room - MARGIN - size), MARGIN);
}
