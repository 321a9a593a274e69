// The race's page. See view.py.

import { board, card } from "../drawing/card.js";
import { arrowKeysPress, element, setChosen, setText } from "../drawing/dom.js";
import { count, seconds } from "../drawing/format.js";
import { button, menu, slider, toggle } from "../drawing/inputs.js";
import { defineView } from "../drawing/view.js";
import { ranking } from "./ranking.js";
import { Roofline } from "./roofline.js";
import { sourceCard } from "./source.js";
import { winnerMap } from "./winner-map.js";

const FIELDS = {
  batch: "Batch",
  channels: "Channels",
  size: "Size",
  kernel: "Kernel",
  stride: "Stride",
  dtype: "Format",
  workspace_limit: "Workspace",
};
const DIRECTIONS = {
  forward: "Forward",
  backward_data: "Backward to the data",
  backward_weights: "Backward to the weights",
};

/** A slider for each field, over the stops that the frame lists. */
function controls(send) {
  let latest;
  const sliders = Object.entries(FIELDS).map(([field, label]) => {
    // A layer's own stop goes when the thumb leaves it, perhaps in the middle of a drag.
    const pick = (list, at) => list[Math.min(at, list.length - 1)];
    const move = (at) => send("set", { field, value: pick(latest[field].stops, at) });
    return [field, slider(label, move, { format: (at) => pick(latest[field].texts, at) })];
  });
  const layers = menu("Layer", (name) => send("layer", { name }));
  return {
    element: element(
      "div.dk-dials",
      {},
      ...sliders.map(([, each]) => each.element),
      layers.element,
    ),
    update(frame) {
      latest = frame.controls;
      for (const [field, each] of sliders) {
        each.update(latest[field].at, { max: latest[field].stops.length - 1 });
      }
      layers.update([{ value: "", label: "from the sliders" }, ...frame.layers], frame.layer);
    },
  };
}

/** A tab for each direction, which also names its winner. */
function directions(send) {
  const tabs = Object.entries(DIRECTIONS).map(([value, label]) => {
    const [winner, time] = [element("strong"), element("span")];
    const onclick = () => send("set", { field: "direction", value });
    const tab = element("button", { role: "tab", value, onclick }, element("small", {}, label));
    tab.append(winner, time);
    return { tab, winner, time };
  });
  const bar = element("div.dk-directions", { role: "tablist" }, ...tabs.map(({ tab }) => tab));
  return {
    element: arrowKeysPress(bar),
    update({ verdicts, direction }) {
      for (const { tab, winner, time } of tabs) {
        const verdict = verdicts[tab.value];
        setChosen(tab, tab.value === direction, "aria-selected");
        tab.style.setProperty("--dk-tone", `var(--dk-${verdict.colour ?? "border"})`);
        setText(winner, verdict.text || "–");
        setText(time, verdict.seconds ? seconds(verdict.seconds) : "");
      }
    },
  };
}

export default defineView((root, send) => {
  const venues = toggle("Races", { false: "Recorded", true: "Live" }, (live) =>
    send("venue", { live: live === "true" }),
  );
  const rivals = toggle("Field", { true: "With cuDNN", false: "Without cuDNN" }, (wanted) =>
    send("cudnn", { wanted: wanted === "true" }),
  );
  const again = button("Race again", () => send("again"));
  const [venue, detail] = [element("strong.dk-venue"), element("span.dk-note")];
  const notice = element("p.dk-notice", { role: "status" });
  const showSource = (name, file = null) => send("source", { name, file });
  const [dials, tabs, map] = [
    controls(send),
    directions(send),
    winnerMap(send, { ...FIELDS, direction: "Direction" }),
  ];
  const cards = board({
    ranking: card(ranking(showSource)),
    source: sourceCard(showSource),
    roofline: card(new Roofline({ height: 290 }), { span: 5 }),
    map: card(map, { span: 7, tools: map.tools }),
  });
  root.classList.add("dk-race");
  root.append(element("div.dk-row", {}, venues.element, venue, detail, again, rivals.element));
  root.append(element("div", {}, dials.element, notice), tabs.element, cards.element);

  return (frame) => {
    venues.update(frame.live);
    rivals.update(frame.cudnn);
    [rivals.element.hidden, again.hidden] = [!frame.has_cudnn, !frame.live];
    setText(venue, frame.venue.label);
    setText(detail, frame.backlog ? `racing, ${frame.backlog} to go` : frame.venue.detail);
    detail.title = frame.venue.detail;
    setText(notice, frame.notice);
    root.setAttribute("aria-busy", frame.backlog > 0);
    dials.update(frame);
    tabs.update(frame);
    const note = `${frame.problem} · ${count(frame.flops)} operations`;
    cards.update({
      ...frame,
      ranking: { ...frame, title: "Ranking", note },
      map: { ...frame.map, live: frame.live, filling: frame.filling },
    });
  };
});
