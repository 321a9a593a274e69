// Charts and forms that act on the run.

import { BarChart } from "../../drawing/bar-chart.js";
import { card } from "../../drawing/card.js";
import { element } from "../../drawing/dom.js";
import { count, number } from "../../drawing/format.js";
import { button, menu, slider } from "../../drawing/inputs.js";

/** The race for one direction of a convolution, and a menu that overrules it. */
export function algorithmCard(direction, send) {
  const choice = menu("use", (name) => send("algorithm", { direction, name }));
  const bars = new BarChart();
  const chart = {
    element: element("div.dk-race", {}, bars.element, choice.element),
    update(race) {
      bars.update(race);
      choice.update(race.options, race.requested);
    },
  };
  return card(chart, { span: 4 });
}

export function lossScaleSlider(send) {
  const format = (exponent) => `× ${number(2 ** exponent)}`;
  const onChange = (exponent) => send("loss_scale", { scale: 2 ** exponent });
  const input = slider("loss scale", onChange, { max: 24, format });
  return { element: input.element, update: ({ exponent }) => input.update(exponent) };
}

/** A slider over the kept states. */
export function scrubber(send) {
  let kept = [];
  const format = (index) => `step ${count(kept[index] ?? 0)}`;
  const input = slider("go to", (index) => send("rewind", { step: kept[index] }), { format });
  return {
    element: input.element,
    update({ steps, position }) {
      kept = steps;
      input.update(position, { max: steps.length - 1 });
    },
  };
}

/** "Change the … to …", and a button. `changes` maps each setting to the values it may take. */
export function forkForm(send) {
  let changes = {};
  const value = menu("to", () => {});
  const showValues = () => {
    const { options, suggested } = changes[setting.input.value];
    value.element.hidden = options.length === 0;
    value.update(options, suggested);
  };
  const setting = menu("change", showValues);
  const fork = () => send("fork", { setting: setting.input.value, value: value.input.value });
  const submit = button("Fork here", fork, { primary: true });
  return {
    element: element("div.dk-row", {}, setting.element, value.element, submit),
    update(spec) {
      changes = spec.changes;
      setting.update(Object.keys(changes), Object.keys(changes)[0]);
      showValues();
    },
  };
}
