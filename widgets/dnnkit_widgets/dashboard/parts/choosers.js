// Charts and forms that act on the run.

import { BarChart } from "../../drawing/canvas/bar-chart.js";
import { number } from "../../drawing/format.js";
import { card } from "../../drawing/html/card.js";
import { element, setText } from "../../drawing/html/dom.js";
import { button, menu, slider, toggle } from "../../drawing/html/inputs.js";

/** The race for one direction of a convolution, and a menu to choose another algorithm. */
export function algorithmCard(direction, send) {
  let layer = "";
  const choice = menu("use", (name) => send("algorithm", { layer, direction, name }));
  const [bars, summary] = [new BarChart(), element("p")];
  const chart = {
    element: element("div.dk-algorithms", {}, bars.element, summary, choice.element),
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
  let scale = 1;
  const setScale = (wanted) => send("loss_scale", { scale: wanted });
  const format = (value) => `× ${number(value)}`;
  const input = slider("loss scale", setScale, { format, continuous: false });
  const mode = toggle("Scaling", { false: "Fixed", true: "Dynamic" }, (dynamic) =>
    setScale(dynamic === "true" ? "dynamic" : scale),
  );
  return {
    element: element("div.dk-row", {}, input.element, mode.element),
    update(spec) {
      scale = spec.scale;
      input.update(scale, { stops: spec.stops });
      mode.update(spec.dynamic);
    },
  };
}

/** A slider over the kept states. */
export function rewindSlider(send) {
  const format = (step) => `step ${number(step)}`;
  const input = slider("go to", (step) => send("rewind", { step }), { format });
  return {
    element: input.element,
    update: ({ steps, step }) => input.update(step, { stops: steps }),
  };
}

/** "Change the … to …", and a button. `changes` maps each setting to the values it may take. */
export function forkForm(send) {
  let spec;
  const chosen = { setting: "", value: "" };
  const choose = (field) => (wanted) => {
    chosen[field] = wanted;
    show();
  };
  const [setting, value] = [menu("change", choose("setting")), menu("to", choose("value"))];
  const fork = () => send("fork", { setting: setting.input.value, value: value.input.value });
  const submit = button("Fork here", fork, { primary: true });
  const later = element("p.dk-later");

  function show() {
    const firstIn = (options, ...wanted) =>
      wanted.find((each) => options.includes(each)) ?? options[0];
    const settings = Object.keys(spec.changes);
    const name = firstIn(settings, chosen.setting);
    const values = spec.changes[name];
    setting.update(settings, name);
    value.update(values, firstIn(values, chosen.value, spec.suggested));
    value.element.hidden = values.length === 0;
    later.hidden = !spec.later;
    setText(later, spec.later);
  }

  const row = element("div.dk-row", {}, setting.element, value.element, submit);
  return {
    element: element("div", {}, row, later),
    update(next) {
      spec = next;
      show();
    },
  };
}
