// An array, the grid or a block, as rows of cells. Shows `Cells` of charts.py.

import { Chart } from "../drawing/canvas/chart.js";

const MARGIN = 3; // room for a ring around a cell at the edge
const ABSENT = 10;
const DONE = ["", "read", "written", "read and written", ...Array(4).fill("atomic")];

export class Cells extends Chart {
  tones = [];

  /** With `isArray` a cell is named as `tile[3][5]`, and without it as `thread (5, 3)`. */
  constructor({ isArray, ...options }) {
    super(options);
    this.isArray = isArray;
  }

  #side(width) {
    const [rows, columns] = this.spec.codes.shape;
    const side = Math.min(20, (width - 2 * MARGIN) / columns, Math.max(3, this.height / rows));
    const pixels = window.devicePixelRatio;
    return Math.max(1, Math.floor(side * pixels)) / pixels;
  }

  heightAt(width) {
    return this.#side(width) * this.spec.codes.shape[0] + 2 * MARGIN;
  }

  #corner(item) {
    const columns = this.spec.codes.shape[1];
    return [MARGIN + (item % columns) * this.side, MARGIN + Math.floor(item / columns) * this.side];
  }

  draw(pen, { width }, theme) {
    const { codes, marks } = this.spec;
    const side = this.#side(width);
    Object.assign(this, { side, itemCount: codes.length });
    const pixel = 1 / window.devicePixelRatio;
    const gap = side >= 12 ? 2 : side >= 4 * pixel ? pixel : 0;
    for (const [code, [colour, opacity]] of this.tones.entries()) {
      pen.beginPath();
      for (const [item, own] of codes.entries()) {
        if (own !== code) continue;
        pen.roundRect(...this.#corner(item), side - gap, side - gap, side >= 12 ? 3 : 0);
      }
      Object.assign(pen, { fillStyle: theme[colour], globalAlpha: opacity });
      pen.fill();
    }
    pen.globalAlpha = 1;
    const rings = marks.map(([row, column, colour]) => [row * codes.shape[1] + column, colour]);
    if (this.cursor !== null) rings.push([this.cursor, "muted"]);
    for (const [item, colour] of rings) {
      const [x, y] = this.#corner(item);
      pen.beginPath();
      pen.roundRect(x - 1.5, y - 1.5, side - gap + 3, side - gap + 3, 3);
      for (const [strokeStyle, lineWidth] of [
        [theme.surface, 3.5],
        [theme[colour], 2],
      ]) {
        Object.assign(pen, { strokeStyle, lineWidth }).stroke();
      }
    }
  }

  itemAt(x, y) {
    const [rows, columns] = this.spec.codes.shape;
    const [column, row] = [x, y].map((at) => Math.floor((at - MARGIN) / this.side));
    if (column < 0 || column >= columns || row < 0 || row >= rows) return null;
    return this.spec.codes[row * columns + column] === ABSENT ? null : row * columns + column;
  }

  neighbour(item, across, down) {
    const next = item + across + down * this.spec.codes.shape[1];
    return this.spec.codes[next] === ABSENT ? item : next;
  }

  describe(item) {
    const { codes, first, pitch, shape, name } = this.spec;
    const number = first + Math.floor(item / codes.shape[1]) * pitch + (item % codes.shape[1]);
    let rest = number;
    const indices = shape.toReversed().map((size) => {
      const index = rest % size;
      rest = Math.floor(rest / size);
      return index;
    });
    const label = this.isArray
      ? name +
        indices
          .toReversed()
          .map((index) => `[${index}]`)
          .join("")
      : `${name} ${indices.length > 1 ? `(${indices.join(", ")})` : number}`;
    const [x, y] = this.#corner(item);
    const done = DONE[codes[item]];
    return { x: x + this.side / 2, y, number, text: done ? `${label}: ${done}` : label };
  }
}
