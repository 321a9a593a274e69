// The model as a row of layers, of which one is chosen.

import { arrowKeysPress, element, listIn, setChosen, setText } from "../../drawing/html/dom.js";

export function layerStrip(onChoose) {
  const strip = arrowKeysPress(element("div.dk-strip", { role: "group", "aria-label": "Layers" }));
  const show = listIn(strip, () => {
    const [kind, shape] = [element("b"), element("span")];
    const chip = element("button", { onclick: () => onChoose(chip.value) }, kind, shape);
    const update = (layer) => {
      Object.assign(chip, { value: layer.name, title: `${layer.name}: ${layer.description}` });
      chip.dataset.family = layer.family;
      chip.classList.toggle("dk-own", layer.own);
      setText(kind, layer.kind);
      setText(shape, layer.shape);
      setChosen(chip, layer.chosen);
    };
    return { element: chip, update };
  });
  let [shown, chosen] = [null, null];
  return {
    element: strip,
    update(layers) {
      if (layers === shown) return;
      shown = layers;
      show(layers ?? []);
      const chip = strip.querySelector("[aria-pressed=true]");
      if (chip && chip !== chosen && strip.scrollWidth > strip.clientWidth) {
        strip.scrollLeft = chip.offsetLeft - (strip.clientWidth - chip.offsetWidth) / 2;
      }
      chosen = chip;
    },
  };
}
