// What the box "Filter layers" means.

/**
 * Returns the layers whose name holds the text. As with `node_names`, a glob that is the whole of
 * another name finds a layer too: Gluon's own name for it, that of a block round it, or its type.
 */
export function matching(layers, text) {
  const pattern = text
    .trim()
    .replace(/[.+^${}()|[\]\\]/g, "\\$&")
    .replace(/\*+/g, ".*")
    .replaceAll("?", ".");
  const inPart = new RegExp(pattern, "i");
  const inFull = new RegExp(`^${pattern}$`, "i");
  const hasOther = (layer, regex) =>
    [layer.type, ...layer.other_names].some((name) => regex.test(name));
  const found = layers.filter((layer) => inPart.test(layer.name) || hasOther(layer, inFull));
  // Parts of the other names count only now, or a "1" would find all that is in `resnetv10`.
  return new Set(found.length ? found : layers.filter((layer) => hasOther(layer, inPart)));
}
