// Small matrices with signs between them. Shows a `Matrices` of matrices.py.

import { widest, write } from "../../drawing/canvas/axes.js";
import { Chart } from "../../drawing/canvas/chart.js";
import { colourMap, css, inkOn, NOT_FINITE } from "../../drawing/canvas/colour.js";
import { number } from "../../drawing/format.js";

const [SOLID, HOLLOW, , ABSENT] = [0, 1, 2, 3];
const [CAPTION, SIGN, GAP] = [20, 40, 22];

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const rowsOf = (matrix) => matrix.values.shape[0];
const columnsOf = (matrix) => matrix.values.shape[1];

function marksAt({ marks }, step) {
  const each = marks?.shape[1] ?? 0;
  return marks ? [...marks.subarray(step * each, (step + 1) * each)] : [];
}

/** A number with as many digits as fit in `room`; or nothing, if none do. */
function fitted(pen, value, room) {
  const texts = [3, 2, 1].map((digits) => number(value, digits));
  return texts.find((text) => pen.measureText(text).width <= room) ?? "";
}

export class Matrices extends Chart {
  step = 0;
  #pointed = null;

  /** `onStep(step)` is called when the cursor moves to a cell that some step marks. */
  constructor({ height = 300, largestCell = 42, onStep = null } = {}) {
    super({ height });
    Object.assign(this, { largestCell, onStep });
  }

  showStep(step) {
    this.step = step;
    this.redraw();
  }

  /** Place the stacks side by side, centred on their tallest matrices. Returns the height. */
  heightAt(width) {
    const pen = this.canvas.getContext("2d");
    const stacks = [];
    for (const matrix of this.spec.matrices) {
      if (matrix.below) stacks.at(-1).push(matrix);
      else stacks.push([matrix]);
    }
    const before = stacks.map((stack, index) => {
      const labels = widest(
        pen,
        stack.flatMap((matrix) => matrix.row_labels),
      );
      const gap = stack.some((matrix) => matrix.sign) ? SIGN : index && GAP;
      return gap + (labels && labels + 10);
    });
    const columns = stacks.map((stack) => Math.max(...stack.map(columnsOf)));
    const rows = Math.max(...stacks.map((stack) => sum(stack.map(rowsOf))));
    const across = (width - sum(before) - 4) / sum(columns);
    const cell = Math.min(this.largestCell, across, this.height / rows);
    this.cell = cell > 4 ? Math.floor(cell) : cell;

    let left = Math.floor((width - sum(before) - this.cell * sum(columns)) / 2);
    this.places = stacks.flatMap((stack, index) => {
      left += before[index];
      const places = this.#stack(stack, left);
      left += columns[index] * this.cell;
      return places;
    });
    const rise = Math.min(
      ...this.places.map(({ top, matrix }) => top - (matrix.caption ? CAPTION : 2)),
    );
    let first = 0;
    for (const place of this.places) {
      Object.assign(place, { top: Math.round(place.top - rise), first });
      first += place.matrix.values.length;
    }
    this.itemCount = first;
    return Math.max(...this.places.map(({ top, matrix }) => top + rowsOf(matrix) * this.cell)) + 3;
  }

  #stack(stack, left) {
    let top = 0;
    const places = stack.map((matrix) => {
      const place = { matrix, left: Math.round(left), top };
      top += rowsOf(matrix) * this.cell + CAPTION + 6;
      return place;
    });
    const tallest = places.reduce((a, b) => (rowsOf(b.matrix) > rowsOf(a.matrix) ? b : a));
    const middle = tallest.top + (rowsOf(tallest.matrix) * this.cell) / 2;
    return places.map((place) => ({ ...place, top: place.top - middle }));
  }

  draw(pen, _size, theme) {
    this.#followCursor();
    for (const place of this.places) {
      const { matrix, left, top } = place;
      const [width, height] = [columnsOf(matrix) * this.cell, rowsOf(matrix) * this.cell];
      const marks = marksAt(matrix, this.step);
      const marked = new Set(marks);
      for (let index = 0; index < matrix.values.length; index++) {
        const label = marked.has(index) ? (matrix.mark_labels[marks.indexOf(index)] ?? "") : null;
        if (matrix.kinds[index] !== ABSENT) this.#drawCell(pen, place, index, label, theme);
      }
      pen.font = theme.font;
      const middle = Math.max(left + width / 2, pen.measureText(matrix.caption).width / 2);
      write(pen, matrix.caption, middle, top - 11, { colour: theme.muted });
      matrix.row_labels.forEach((label, row) => {
        const style = { colour: theme.muted, align: "right" };
        write(pen, label, left - 6, top + (row + 0.5) * this.cell, style);
      });
      pen.font = theme.font.replace("11px", "20px");
      write(pen, matrix.sign, left - SIGN / 2, top + height / 2, { colour: theme.muted });
    }
    pen.font = theme.font;
  }

  /** `label` is null for a cell that is not marked. */
  #drawCell(pen, place, index, label, theme) {
    const { values, kinds, hues, shades, colours } = place.matrix;
    const [cell, value, marked] = [this.cell, values[index], label !== null];
    const [x, y] = this.#corner(place, index);
    const inset = cell > 12 ? 1 : cell > 5 ? 0.5 : 0;
    let ink = kinds[index] === SOLID ? theme.ink : theme.muted;
    pen.save();
    pen.beginPath();
    pen.roundRect(x + inset, y + inset, cell - 2 * inset, cell - 2 * inset, cell / 9);
    if (kinds[index] === SOLID && colours === "signed") {
      const level = Math.round(127.5 * (1 + 0.5 * Math.sign(value) * shades[index]));
      const fill = Number.isFinite(value) ? colourMap("signed", theme)[level] : NOT_FINITE;
      [pen.fillStyle, ink] = [css(fill), inkOn(fill)];
      pen.fill();
    } else if (kinds[index] === SOLID || marked) {
      const strength = marked ? 0.62 : 0.1 + 0.28 * shades[index];
      pen.fillStyle = theme[colours[hues[index]]];
      pen.globalAlpha = kinds[index] === SOLID ? strength : 0.2;
      pen.fill();
      pen.globalAlpha = 1;
    }
    if (marked || this.cursor === place.first + index) {
      Object.assign(pen, { strokeStyle: theme.ink, lineWidth: cell > 12 ? 1.5 : 1 });
      pen.stroke();
    } else if (kinds[index] !== SOLID) {
      Object.assign(pen, { strokeStyle: theme.muted, globalAlpha: 0.45 });
      pen.setLineDash([2, 2]);
      pen.stroke();
    }
    pen.restore();

    if (cell < 14 || kinds[index] > HOLLOW) return;
    const labelled = label && cell >= 32;
    let text = "";
    let size = cell < 22 ? 9 : cell < 32 || colours === "signed" ? 11 : 13;
    for (; !text && size >= 7; size--) {
      pen.font = theme.font.replace("11px", `${size}px`);
      text = fitted(pen, value, cell - (cell > 36 ? 6 : size > 8 ? 3 : 0));
    }
    write(pen, text, x + cell / 2, y + cell / 2 + (labelled ? -4 : 0.5), { colour: ink });
    pen.font = theme.font.replace("11px", "9px");
    if (labelled) write(pen, label, x + cell - 4, y + cell - 8, { colour: ink, align: "right" });
  }

  #corner({ matrix, left, top }, index) {
    const columns = columnsOf(matrix);
    return [left + (index % columns) * this.cell, top + Math.floor(index / columns) * this.cell];
  }

  #locate(item) {
    const place = this.places.findLast(({ first }) => first <= item);
    return [place, item - place.first];
  }

  /** Go to the middle one of the steps that mark the cell under the cursor. */
  #followCursor() {
    if (this.cursor === this.#pointed) return;
    this.#pointed = this.cursor;
    if (this.cursor === null || this.cursor >= this.itemCount) return;
    const [{ matrix }, index] = this.#locate(this.cursor);
    const every = Array.from({ length: matrix.marks?.shape[0] ?? 0 }, (_, step) => step);
    const steps = every.filter((step) => marksAt(matrix, step).includes(index));
    if (!steps.length) return;
    this.step = steps[Math.floor(steps.length / 2)];
    queueMicrotask(() => this.onStep?.(this.step));
  }

  itemAt(x, y) {
    for (const { matrix, left, top, first } of this.places) {
      const [row, column] = [y - top, x - left].map((offset) => Math.floor(offset / this.cell));
      const index = row * columnsOf(matrix) + column;
      const inside = row >= 0 && row < rowsOf(matrix) && column >= 0 && column < columnsOf(matrix);
      if (inside && matrix.kinds[index] !== ABSENT) return first + index;
    }
    return null;
  }

  /** The next cell in a direction, perhaps in the next matrix. Absent cells are skipped. */
  neighbour(item, across, down) {
    const [place, index] = this.#locate(item);
    const columns = columnsOf(place.matrix);
    for (let next = index + across + down * columns; ; next += across + down * columns) {
      const leaves = across && Math.floor(next / columns) !== Math.floor(index / columns);
      if (leaves) return this.places[this.places.indexOf(place) + across]?.first ?? item;
      if (next < 0 || next >= place.matrix.values.length) return item;
      if (place.matrix.kinds[next] !== ABSENT) return place.first + next;
    }
  }

  describe(item) {
    const [place, index] = this.#locate(item);
    const { caption, values, kinds } = place.matrix;
    const [x, y] = this.#corner(place, index);
    const value = kinds[index] > HOLLOW ? "nothing" : number(values[index], 4);
    return { x: x + this.cell / 2, y, text: `${caption || this.spec.title}\n${value}`, item };
  }
}
