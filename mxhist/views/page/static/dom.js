// Builds the page's elements. Names from a log only ever become text.
export const byId = (id) => document.getElementById(id);

/** `attributes` may hold listeners, such as `onclick`. Those that are false or missing are left out. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

/** Returns one of page.css's colours. */
export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const swatch = (colour) =>
  element("span", { class: "swatch", style: `background: ${colour}` });

/** Leaves alone what is unchanged, and gives the focus back to the element with the same `data-key`. */
export function fill(parent, children) {
  const old = [...parent.children];
  if (old.length === children.length && old.every((each, at) => each.isEqualNode(children[at])))
    return;
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children);
  if (focused) byKey(focused)?.focus({ preventScroll: true });
}

export const byKey = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"]`);

/** Like `replaceChildren`, but children that stay are not moved, and so keep the focus. */
export function arrange(parent, children) {
  for (const child of [...parent.children]) {
    if (!children.includes(child)) child.remove();
  }
  children.forEach((child, at) => {
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
  });
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}
