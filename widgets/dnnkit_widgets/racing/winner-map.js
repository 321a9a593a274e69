// The winner for each pair of values of two controls. Shows a `WinnerMap` of charts.py.

import { number, seconds } from "../drawing/format.js";
import { element, listIn, setChosen, setText } from "../drawing/html/dom.js";
import { button, menu } from "../drawing/html/inputs.js";

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, 0], ArrowDown: [-1, 0] };

const margin = (lead) => (lead < 1.05 ? "by under 5%" : `by ${number(lead, 2)}×`);

function labels(parent) {
  return listIn(parent, () => {
    const label = element("span");
    return { element: label, update: (text) => setText(label, text) };
  });
}

export function winnerMap(send, controls) {
  let spec;
  const options = Object.entries(controls).map(([value, label]) => ({ value, label }));
  const menus = ["Across", "Up"].map((label, which) =>
    menu(label, (control) => send("axis", { which, control })),
  );
  const fill = button("Fill", () => send("fill"));
  const [grid, up, across] = ["cells", "up", "across"].map((part) => element(`div.dk-map-${part}`));
  const [yName, xName] = [element("span.dk-map-y"), element("span.dk-map-x")];
  const [showRowLabels, showColumnLabels] = [labels(up), labels(across)];

  const showRows = listIn(grid, (row) => {
    const line = element("div");
    const update = listIn(line, (column) => {
      const [name, lead] = [element("span"), element("small")];
      const onclick = () => {
        const [x, y] = [spec.column_values[column], spec.row_values[row]];
        send("cell", { values: { [spec.x_label]: x, [spec.y_label]: y } });
      };
      const cell = element("button", { onclick }, name, lead);
      cell.onkeydown = (event) => {
        if (!(event.key in ARROWS)) return;
        event.preventDefault();
        const [higher, further] = ARROWS[event.key];
        grid.children[row + higher]?.children[column + further]?.focus();
      };
      const update = (winner) => {
        const place = `${spec.x_label} ${spec.columns[column]}, ${spec.y_label} ${spec.rows[row]}`;
        const time = winner.seconds ? ` in ${seconds(winner.seconds)}` : "";
        cell.title = `${place}: ${winner.text || "not raced yet"}${time}`;
        cell.setAttribute("aria-label", cell.title);
        cell.classList.toggle("dk-won", winner.colour !== null);
        cell.style.setProperty("--dk-tone", `var(--dk-${winner.colour})`);
        setChosen(cell, row === spec.here[0] && column === spec.here[1]);
        setText(name, winner.text);
        setText(lead, winner.lead ? margin(winner.lead) : "");
      };
      return { element: cell, update };
    });
    return { element: line, update };
  });

  return {
    element: element("div.dk-map", {}, yName, up, grid, across, xName),
    tools: [fill, ...menus],
    update(next) {
      spec = next;
      menus[0].update(options, spec.x_label);
      menus[1].update(options, spec.y_label);
      fill.hidden = !spec.live;
      setText(xName, controls[spec.x_label].toLowerCase());
      setText(yName, controls[spec.y_label].toLowerCase());
      showRowLabels(spec.rows);
      showColumnLabels(spec.columns);
      showRows(spec.cells);
    },
  };
}
