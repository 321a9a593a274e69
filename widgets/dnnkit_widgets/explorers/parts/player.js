// Plays the steps of some `Matrices` together. Shows a `Steps` of matrices.py.

import { element, setText } from "../../drawing/html/dom.js";
import { button, slider } from "../../drawing/html/inputs.js";
import { Matrices } from "./matrices.js";

const STEP_TIME = 900; // milliseconds

export function player() {
  const charts = [];
  let [steps, step, visible, timer] = [null, 0, false, 0];
  let playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;

  function show(next) {
    step = Math.min(next, steps.sentences.length - 1);
    position.update(step, { max: steps.sentences.length - 1 });
    setText(sentence, steps.sentences[step]);
    for (const chart of charts) chart.showStep(step);
  }

  /** The timer runs only while the player is visible, so clearing the output also stops it. */
  function play(wanted) {
    playing = wanted;
    setText(toggle, playing ? "Pause" : "Play");
    sentence.setAttribute("aria-live", playing ? "off" : "polite");
    clearInterval(timer);
    if (!playing || !visible) return;
    timer = setInterval(() => steps && show((step + 1) % steps.sentences.length), STEP_TIME);
  }

  function stopAt(next) {
    play(false);
    show(next);
  }

  const toggle = button("", () => play(!playing), { primary: true });
  const position = slider("Step", stopAt, { format: (index) => String(index + 1) });
  const sentence = element("p.dk-sentence");
  const row = element("div.dk-player", { hidden: true }, toggle, position.element, sentence);
  new IntersectionObserver((changes) => {
    visible = changes.at(-1).isIntersecting;
    play(playing);
  }).observe(row);
  play(playing);

  return {
    element: row,
    /** A new chart that follows this player, and pauses it when the cursor is on a cell. */
    chart(options) {
      charts.push(new Matrices({ ...options, onStep: stopAt }));
      return charts.at(-1);
    },
    update(next) {
      const isNew = next?.key !== steps?.key;
      steps = next;
      row.hidden = !steps;
      if (steps) show(isNew ? steps.first : step);
    },
  };
}
