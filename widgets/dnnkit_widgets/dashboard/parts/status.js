// The line above the tabs: what the run is doing, its vital numbers, and anything that went wrong.

import { element, listIn, setText } from "../../drawing/dom.js";
import { UNITS } from "../../drawing/format.js";

function figure() {
  const [label, value] = [element("span"), element("b")];
  const node = element("div", {}, label, value);
  const update = (reading) => {
    node.dataset.reading = reading.label;
    setText(label, reading.label);
    setText(value, reading.value === null ? "–" : UNITS[reading.unit](reading.value));
  };
  return { element: node, update };
}

export function statusLine() {
  const state = element("span.dk-state", { role: "status" });
  const subject = element("span.dk-subject");
  const readings = element("div.dk-readings");
  const showReadings = listIn(readings, figure);
  const progress = element("progress", { max: 1, "aria-label": "Progress of the run" });
  const error = element("p.dk-alert.dk-failure", { role: "alert", hidden: true });
  const notice = element("p.dk-alert.dk-notice", { hidden: true });
  const line = element("div.dk-status", {}, element("div", {}, state, subject), readings);
  return {
    element: element("div", {}, line, progress, error, notice),
    update(status) {
      state.dataset.state = status.state;
      setText(state, status.state);
      setText(subject, status.subject);
      showReadings(status.readings);
      progress.value = status.progress;
      for (const [node, text] of [
        [error, status.error],
        [notice, status.notice],
      ]) {
        node.hidden = !text;
        setText(node, text);
      }
    },
  };
}
