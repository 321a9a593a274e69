// Charts and forms that act on the run.

import { BarChart } from "../../drawing/bar-chart.js";
import { card } from "../../drawing/card.js";
import { element, setText } from "../../drawing/dom.js";
import { count, number } from "../../drawing/format.js";
import { button, menu, slider, toggle } from "../../drawing/inputs.js";

/** The race for one direction of a convolution, and a menu that overrules it. */
export function algorithmCard(direction, send) {
  let layer = "";
  const choice = menu("use", (name) => send("algorithm", { layer, direction, name }));
  const [bars, summary] = [new BarChart(), element("p")];
  const chart = {
    element: element("div.dk-race", {}, bars.element, summary, choice.element),
    update(race) {
      layer = race.layer;
      bars.element.hidden = race.labels.length === 0;
      bars.update(race);
      summary.hidden = !race.summary;
      setText(summary, race.summary);
      choice.element.hidden = race.options.length === 0;
      choice.update(race.options, race.requested);
    },
  };
  return card(chart, { span: 4 });
}

export function lossScaleSlider(send) {
  const format = (exponent) => `× ${number(2 ** exponent)}`;
  const onChange = (exponent) => send("loss_scale", { scale: 2 ** exponent });
  const input = slider("loss scale", onChange, { max: 24, format });
  const mode = toggle("Scaling", { false: "Fixed", true: "Dynamic" }, (dynamic) =>
    dynamic === "true" ? send("loss_scale", { scale: "dynamic" }) : onChange(input.input.value),
  );
  return {
    element: element("div.dk-row", {}, input.element, mode.element),
    update({ exponent, dynamic }) {
      input.update(exponent);
      mode.update(dynamic);
    },
  };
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
  const value = menu("to", () => showValues());
  const showValues = () => {
    const options = changes[setting.input.value];
    value.element.hidden = options.length === 0;
    value.update(options, options.includes(value.input.value) ? value.input.value : options[0]);
  };
  const setting = menu("change", (name) => {
    setting.update(Object.keys(changes), name);
    showValues();
  });
  const fork = () => send("fork", { setting: setting.input.value, value: value.input.value });
  const submit = button("Fork here", fork, { primary: true });
  return {
    element: element("div.dk-row", {}, setting.element, value.element, submit),
    update(spec) {
      changes = spec.changes;
      setting.update(Object.keys(changes), setting.input.value || Object.keys(changes)[0]);
      showValues();
    },
  };
}
