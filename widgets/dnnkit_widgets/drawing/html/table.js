// Rows and columns of text and numbers. Shows a `Table` of charts.py.

import { UNITS } from "../format.js";
import { element, listIn, setText } from "./dom.js";

export class Table {
  #units = [];

  constructor({ height = 320 } = {}) {
    const [head, body] = [element("tr"), element("tbody")];
    const table = element("table", {}, element("thead", {}, head), body);
    this.element = element("div.dk-table", { tabindex: 0 }, table);
    this.element.style.maxHeight = `${height}px`;
    this.showHead = this.#cellsIn(head, "th");
    this.showRows = listIn(body, () => {
      const row = element("tr");
      return { element: row, update: this.#cellsIn(row, "td") };
    });
  }

  #cellsIn(row, tag) {
    return listIn(row, (column) => {
      const cell = element(tag);
      const update = (value) => {
        const unit = this.#units[column];
        cell.classList.toggle("dk-numeric", unit !== "text");
        setText(cell, typeof value === "number" ? UNITS[unit](value) : (value ?? ""));
      };
      return { element: cell, update };
    });
  }

  update({ columns, rows }) {
    this.#units = Object.values(columns);
    this.showHead(Object.keys(columns));
    this.showRows(rows);
  }
}
