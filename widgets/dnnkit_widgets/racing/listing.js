// The source code of an algorithm. Shows a `listing` of charts.py.

import { card } from "../drawing/html/card.js";
import { element } from "../drawing/html/dom.js";
import { button, menu } from "../drawing/html/inputs.js";

export function listingCard(showListing) {
  let shown = {};
  const code = element("pre.dk-source", { tabindex: 0 });
  const files = menu("File", (file) => showListing(shown.name, file));
  const update = (listing) => {
    files.update(listing.files, listing.file);
    if (JSON.stringify(listing) === JSON.stringify(shown)) return;
    shown = listing;
    const piece = ([kind, text]) => (kind ? element(`span.dk-code-${kind}`, {}, text) : text);
    code.replaceChildren(...listing.pieces.map(piece));
    code.scrollTop = 0;
  };
  return card(
    { element: code, update },
    { tools: [files, button("Close", () => showListing(null))] },
  );
}
