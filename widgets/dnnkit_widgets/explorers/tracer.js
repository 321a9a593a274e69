// The browser's half of tracer.py.

import { HeatMap } from "../drawing/canvas/heat-map.js";
import { number } from "../drawing/format.js";
import { board, card } from "../drawing/html/card.js";
import { element, listIn, setText } from "../drawing/html/dom.js";
import { button, menu, toggle } from "../drawing/html/inputs.js";
import { defineView } from "../drawing/view.js";
import { Matrices } from "./parts/matrices.js";
import { sliders } from "./parts/sliders.js";

const RESULTS = { y: "Output", dx: "Input gradient", dw: "Weight gradient" };

/** The subtotals and the bias, adding up to the total. Clicking a subtotal shows its products. */
function sumOfTerms(onOpen) {
  const row = element("div.dk-sum");
  const warning = element("p.dk-alert", { role: "status", hidden: true });
  const showTerms = listIn(row, () => {
    const [sign, label, value] = [element("span"), element("small"), element("span")];
    const chip = element("button", { onclick: () => onOpen(Number(chip.value)) }, label, value);
    const update = (term) => {
      setText(sign, term.sign);
      setText(label, term.label);
      setText(value, number(term.value, 4));
      Object.assign(chip, { value: term.part, disabled: term.part === undefined });
      chip.setAttribute("aria-pressed", term.chosen ?? false);
    };
    return { element: element("div.dk-term", {}, sign, chip), update };
  });
  return {
    element: element("div", {}, row, warning),
    update({ terms, total, disagreement }) {
      const added = terms.map((term, index) => ({ ...term, sign: index ? "+" : "" }));
      showTerms([...added, { ...total, sign: "=" }]);
      warning.hidden = disagreement === null;
      if (!warning.hidden) setText(warning, `But the layer computed ${number(disagreement, 4)}.`);
    },
  };
}

export default defineView((root, send) => {
  let firstPart = 0;
  const results = toggle("Result", RESULTS, (result) => send("result", { result }));
  const layers = menu("Layer", (layer) => send("layer", { layer }));
  const axes = sliders((name, value) => send("move", { name, value }));
  const reload = button("Look again", () => send("reload"));
  const note = element("span.dk-note");
  const map = (onPick) => card(new HeatMap({ height: 270, onPick }), { span: 4 });
  const openTile = ({ tile }) => send("part", { part: firstPart + tile });
  const cards = board({
    left: map(openTile),
    right: map(openTile),
    picked: map(({ item }) => send("pick", { item })),
    products: card(new Matrices({ height: 240, largestCell: 50 })),
    sum: card(sumOfTerms((part) => send("part", { part }))),
  });
  root.classList.add("dk-explorer", "dk-tracer");
  root.append(
    element("div.dk-row", {}, layers.element, note, reload),
    element("div.dk-row", {}, results.element, axes.element),
    cards.element,
  );

  return (frame) => {
    firstPart = frame.first_part ?? 0;
    layers.update(frame.layers, frame.layer);
    results.update(frame.result);
    for (const each of results.element.children) each.hidden = !frame.results.includes(each.value);
    axes.update(frame.sliders);
    setText(note, frame.note);
    reload.hidden = !frame.can_reload;
    cards.update(frame);
  };
});
