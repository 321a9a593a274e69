// Horizontal bars, each with its name and value. Shows a `Bars` of charts.py.

import { drawXAxis, extent, heightOfXAxis, scale, widest, write } from "./axes.js";
import { Chart } from "./chart.js";

const ROW = 20;

export class BarChart extends Chart {
  heightAt() {
    return ROW * this.spec.labels.length + heightOfXAxis(this.spec.axis) + 2;
  }

  draw(pen, size, theme) {
    const { labels, values, axis, colours } = this.spec;
    const [least, greatest] = extent([values], axis);
    const range = axis.log ? [least / 3, greatest] : [Math.min(least, 0), Math.max(greatest, 0)];
    const fit = Math.min(widest(pen, labels), size.width * 0.4);
    const box = { left: fit + 10, right: size.width - 54, top: 0, bottom: ROW * labels.length + 2 };
    const x = scale(axis, range, [box.left, box.right]);
    const base = axis.log ? box.left : x(Math.max(x.low, 0));
    drawXAxis(pen, box, x, theme, { grid: true });

    this.itemCount = labels.length;
    this.x = x;
    labels.forEach((label, row) => {
      const middle = ROW * (row + 0.5);
      const end = Number.isFinite(x(values[row])) ? x(values[row]) : base;
      pen.fillStyle = theme[colours?.[row] ?? "blue"];
      pen.globalAlpha = (colours?.[row] === "muted" ? 0.45 : 1) * (row === this.cursor ? 0.7 : 1);
      pen.beginPath();
      pen.roundRect(Math.min(base, end), middle - 6, Math.abs(end - base), 12, 2);
      pen.fill();
      pen.globalAlpha = 1;
      const colour = theme.ink;
      write(pen, label, box.left - 8, middle, { colour, align: "right", fit });
      write(pen, x.format(values[row]), Math.max(base, end) + 5, middle, { colour, align: "left" });
    });
  }

  itemAt(_x, y) {
    const row = Math.floor(y / ROW);
    return row >= 0 && row < this.itemCount ? row : null;
  }

  describe(item) {
    const { labels, values, details } = this.spec;
    const text = `${labels[item]}: ${this.x.format(values[item])}\n${details?.[item] ?? ""}`.trim();
    return { x: this.element.clientWidth / 2, y: ROW * item, text, item, label: labels[item] };
  }
}
