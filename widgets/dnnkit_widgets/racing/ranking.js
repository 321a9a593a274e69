// The ranked algorithms with three bars each, then the rejected ones. Shows `ranking` of charts.py.

import { extent, scale } from "../drawing/canvas/axes.js";
import { element, listIn, setText } from "../drawing/html/dom.js";

const MEASURES = ["time", "workspace", "error"];
const HEADINGS = ["Time (log scale)", "Workspace", "Relative error (log scale)"];

/** The length of each bar in per cent, and its text. */
function lengths({ values, axis, details }) {
  const [least, greatest] = extent([values], axis);
  const toLength = scale(axis, [axis.log ? least / 2 : 0, greatest || 1], [0, 100]);
  return values.map((value, row) => ({
    length: value ? toLength(value) : 0,
    text: details?.[row] ?? toLength.format(value),
  }));
}

export function ranking(showListing) {
  const nameCell = () => {
    const name = element("button.dk-name", { title: "Show its source" });
    name.onclick = () => showListing(name.textContent);
    return [name, element("th", { scope: "row" }, name)];
  };
  const [ranked, rejected] = [element("tbody.dk-ranked"), element("tbody.dk-rejected")];

  const showRanked = listIn(ranked, (place) => {
    const [name, heading] = nameCell();
    const bars = MEASURES.map(() => element("div.dk-bar", {}, element("i"), element("span")));
    const cells = bars.map((bar) => element("td", {}, bar));
    const row = element("tr", {}, element("td", {}, String(place + 1)), heading, ...cells);
    const update = ({ label, colour, measures }) => {
      setText(name, label);
      row.style.setProperty("--dk-tone", `var(--dk-${colour})`);
      measures.forEach(({ length, text }, index) => {
        bars[index].style.setProperty("--dk-length", length / 100);
        setText(bars[index].lastChild, text);
      });
    };
    return { element: row, update };
  });
  const showRejected = listIn(rejected, () => {
    const [[name, heading], reason] = [nameCell(), element("td", { colspan: 3 })];
    const update = ([label, text]) => {
      setText(name, label);
      setText(reason, text);
    };
    const cross = element("td", { "aria-label": "rejected" }, "×");
    return { element: element("tr", {}, cross, heading, reason), update };
  });

  const headings = ["", "Algorithm", ...HEADINGS].map((text) => element("th", {}, text));
  const head = element("thead", {}, element("tr", {}, ...headings));
  const table = element("table", {}, head, ranked, rejected);
  const absent = element("p.dk-absent", { role: "status" });
  return {
    element: element("div.dk-ranking", {}, table, absent),
    update(frame) {
      [table.hidden, absent.hidden] = [!frame.time, Boolean(frame.time)];
      setText(absent, frame.no_race ?? "");
      if (!frame.time) return;
      const columns = MEASURES.map((measure) => lengths(frame[measure]));
      showRanked(
        frame.time.labels.map((label, row) => ({
          label,
          colour: frame.time.colours[row],
          measures: columns.map((column) => column[row]),
        })),
      );
      showRejected(frame.rejected.rows);
    },
  };
}
