// Labelled inputs. Each has an `element` and an `update` that shows what Python holds.

import { element, listIn, setText } from "./dom.js";

export function button(label, onclick, { primary = false } = {}) {
  return element(`button.dk-button${primary ? ".dk-primary" : ""}`, { onclick }, label);
}

/** Frames arrive many times a second: only news may move an input, or it could not be held. */
function onNews(show) {
  let known;
  return (...values) => {
    const news = JSON.stringify(values);
    if (news !== known) show(...values);
    known = news;
  };
}

/** A menu. `update(options, value)` takes strings or `{ value, label, disabled, title }`. */
export function menu(label, onChange) {
  const select = element("select", { "aria-label": label, onchange: () => onChange(select.value) });
  const showOptions = listIn(select, () => {
    const option = element("option");
    const update = ({ value, label = value, disabled = false, title = "" }) =>
      Object.assign(option, { value, textContent: label, disabled, title });
    return { element: option, update };
  });
  return {
    element: element("label.dk-field", {}, element("span", {}, label), select),
    input: select,
    update: onNews((options, value) => {
      showOptions(
        options.map((option) => (option.value === undefined ? { value: option } : option)),
      );
      select.value = value;
    }),
  };
}

/** A slider over whole numbers. `update(value, { min, max })` may also move its ends. */
export function slider(label, onChange, { min = 0, max = 1, format = String } = {}) {
  const readout = element("output");
  const input = element("input", { type: "range", "aria-label": label, min, max });
  const showValue = () => {
    setText(readout, format(input.valueAsNumber));
    input.setAttribute("aria-valuetext", readout.textContent);
  };
  input.addEventListener("input", () => {
    showValue();
    onChange(input.valueAsNumber);
  });
  const move = onNews((value, ends) => Object.assign(input, ends, { value }));
  return {
    element: element("label.dk-field.dk-slider", {}, element("span", {}, label), input, readout),
    input,
    update(value, ends = {}) {
      if (!input.matches(":active")) move(value, ends);
      showValue();
    },
  };
}

/** A row of buttons of which one is down. `options` maps each value to its label. */
export function toggle(label, options, onChange) {
  const buttons = Object.entries(options).map(([value, text]) =>
    element("button", { value, onclick: () => onChange(value) }, text),
  );
  return {
    element: element("div.dk-toggle", { role: "group", "aria-label": label }, ...buttons),
    update(value) {
      for (const each of buttons) each.setAttribute("aria-pressed", each.value === String(value));
    },
  };
}
