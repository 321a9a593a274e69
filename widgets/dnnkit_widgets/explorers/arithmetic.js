// The browser's half of arithmetic.py.

import { board, card } from "../drawing/html/card.js";
import { element, setText } from "../drawing/html/dom.js";
import { toggle } from "../drawing/html/inputs.js";
import { defineView } from "../drawing/view.js";
import { player } from "./parts/player.js";
import { sliders } from "./parts/sliders.js";

const VIEWS = {
  convolution: "Convolution",
  transposed: "Transposed",
  spread: "Transposed, as a convolution",
};

export default defineView((root, send) => {
  const views = toggle("View", VIEWS, (view) => send("view", { view }));
  const settings = sliders((name, value) => send("set", { name, value }));
  const [formula, rule] = [element("strong"), element("span")];
  const size = element("p.dk-formula", {}, formula, rule);
  const invalid = element("p.dk-alert", { role: "status", hidden: true });
  const steps = player();
  const picture = board({ picture: card(steps.chart({ height: 320 })) });
  const columns = board({ columns: card(steps.chart({ height: 330, largestCell: 28 })) });
  root.classList.add("dk-explorer");
  root.append(element("div.dk-row", {}, views.element), settings.element, size, invalid);
  root.append(picture.element, steps.element, columns.element);

  return (frame) => {
    views.update(frame.view);
    settings.update(frame.sliders);
    [size.hidden, invalid.hidden] = [!frame.size, !frame.invalid];
    setText(invalid, frame.invalid ?? "");
    setText(formula, frame.size?.formula ?? "");
    setText(rule, frame.size?.rule ?? "");
    for (const cards of [picture, columns]) cards.update(frame);
    steps.update(frame.steps);
  };
});
