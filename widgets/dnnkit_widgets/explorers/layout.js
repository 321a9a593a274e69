// The browser's half of layout.py.

import { board, card } from "../drawing/html/card.js";
import { element } from "../drawing/html/dom.js";
import { toggle } from "../drawing/html/inputs.js";
import { defineView } from "../drawing/view.js";
import { player } from "./parts/player.js";
import { sliders } from "./parts/sliders.js";

const READS = {
  element: "One element",
  plane: "A whole plane",
  channels: "A pixel's channels",
  batch: "A pixel across the batch",
};

export default defineView((root, send) => {
  const reads = toggle("Read", READS, (read) => send("read", { read }));
  const shape = sliders((name, value) => send("set", { name, value }));
  const steps = player();
  const strip = () => card(steps.chart({ largestCell: 30 }));
  const tensor = board({ tensor: card(steps.chart({ height: 300, largestCell: 30 })) });
  const memory = board({ NCHW: strip(), NHWC: strip(), CHWN: strip() });
  root.classList.add("dk-explorer");
  root.append(element("div.dk-row", {}, reads.element), shape.element);
  root.append(tensor.element, steps.element, memory.element);

  return (frame) => {
    reads.update(frame.read);
    shape.update(frame.sliders);
    for (const cards of [tensor, memory]) cards.update(frame);
    steps.update(frame.steps);
  };
});
