// A warp's lanes, joined to the sectors or banks that they access. Shows `Lanes` of charts.py.

import { Chart } from "../drawing/canvas/chart.js";

const [LANES, LANE_HEIGHT, LINK_HEIGHT, LABEL_HEIGHT, LEFT] = [32, 20, 54, 16, 46];

export class Lanes extends Chart {
  get #rows() {
    return 1 + Math.max(...this.spec.boxes.map(({ row }) => row));
  }

  get #rowHeight() {
    return Math.max(6, Math.min(22, Math.floor(180 / this.#rows)));
  }

  heightAt() {
    return LANE_HEIGHT + LINK_HEIGHT + LABEL_HEIGHT + this.#rows * this.#rowHeight + 2;
  }

  /** The left edge, top edge, width and height of an item: first the lanes, then the boxes. */
  #place(item) {
    if (item < LANES) return [LEFT + (item + 0.08) * this.unit, 0, 0.84 * this.unit, LANE_HEIGHT];
    const { left, width, row } = this.spec.boxes[item - LANES];
    const top = LANE_HEIGHT + LINK_HEIGHT + (this.spec.banks ? LABEL_HEIGHT : 0);
    const height = this.#rowHeight - (this.#rowHeight > 10 ? 2 : 1);
    return [LEFT + left * this.unit, top + row * this.#rowHeight, width * this.unit, height];
  }

  draw(pen, { width }, theme) {
    const { targets, boxes, banks, colour } = this.spec;
    const [unit, bottom] = [(width - LEFT) / LANES, LANE_HEIGHT + LINK_HEIGHT];
    Object.assign(this, { unit, itemCount: LANES + boxes.length });
    Object.assign(pen, { textAlign: "center", textBaseline: "middle" });
    const fill = (place, fillStyle, globalAlpha, radius = 3) => {
      Object.assign(pen, { fillStyle, globalAlpha }).beginPath();
      pen.roundRect(...place, radius);
      pen.fill();
    };
    const write = (text, [x, y, width, height], fillStyle) => {
      if (height < 12 || pen.measureText(text).width > width + 2) return;
      Object.assign(pen, { fillStyle, globalAlpha: 1 });
      pen.fillText(text, x + width / 2, y + height / 2 + 0.5);
    };

    for (let lane = 0; lane < LANES; lane++) {
      const [place, isActive] = [this.#place(lane), lane in targets];
      fill(place, isActive ? theme[colour] : theme.ink, isActive ? 0.22 : 0.05);
      write(lane, place, isActive ? theme.ink : theme.muted);
      if (banks) write(lane, [place[0], bottom, place[2], LABEL_HEIGHT], theme.muted);
      if (!isActive) continue;
      const [from, to] = [LEFT + (lane + 0.5) * unit, LEFT + targets[lane] * unit];
      const [middle, isPointed] = [LANE_HEIGHT + LINK_HEIGHT / 2, lane === this.cursor];
      pen.beginPath();
      pen.moveTo(from, LANE_HEIGHT);
      pen.bezierCurveTo(from, middle, to, middle, to, bottom);
      pen.strokeStyle = isPointed ? theme.ink : theme[colour];
      Object.assign(pen, { globalAlpha: isPointed ? 1 : 0.55, lineWidth: isPointed ? 2 : 1.2 });
      pen.stroke();
    }
    for (const [index, box] of boxes.entries()) {
      const place = this.#place(LANES + index);
      const [x, y, width, height] = place;
      fill(place, theme.ink, 0.09);
      for (const [left, size] of box.used) {
        const piece = [LEFT + left * unit, y, size * unit - (size * unit > 6 && !banks), height];
        fill(piece, theme[box.colour], 0.9, banks ? 3 : 1);
      }
      if (banks) write(box.label, place, theme.surface);
      else write(box.label, [x, y + height, width, LABEL_HEIGHT + 2], theme.muted);
    }
    Object.assign(pen, { textAlign: "left", fillStyle: theme.muted, globalAlpha: 1 });
    pen.fillText("lane", 0, LANE_HEIGHT / 2);
    pen.fillText(banks ? "bank" : "sector", 0, bottom + 9);
    pen.fillText("index", 0, bottom + (banks ? LABEL_HEIGHT + 10 : this.#rowHeight + 7));
  }

  itemAt(x, y) {
    for (let item = 0; item < this.itemCount; item++) {
      const [left, top, width, height] = this.#place(item);
      if (x >= left && x <= left + width && y >= top && y <= top + height) return item;
    }
    return null;
  }

  describe(item) {
    const [[x, y, width], { labels, boxes }] = [this.#place(item), this.spec];
    const lane = `lane ${item}: ${labels[item] ?? "not active"}`;
    return { x: x + width / 2, y, text: item < LANES ? lane : boxes[item - LANES].text };
  }
}
