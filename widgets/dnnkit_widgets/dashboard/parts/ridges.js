// Histograms from several moments, the oldest at the back. Shows a `Ridges` of charts.py.

import { drawXAxis, extent, heightOfXAxis, scale, write } from "../../drawing/canvas/axes.js";
import { Chart } from "../../drawing/canvas/chart.js";
import { count, number } from "../../drawing/format.js";

export class Ridges extends Chart {
  draw(pen, size, theme) {
    const { steps, centres, heights, x: xAxis } = this.spec;
    const bins = heights.shape[1];
    const box = { left: 56, right: size.width - 16, bottom: size.height - heightOfXAxis(xAxis) };
    const x = scale(xAxis, extent([centres]), [box.left, box.right]);
    const tallest = Math.max(0.35 * box.bottom, box.bottom / steps.length) - 4;
    this.pitch = (box.bottom - tallest - 4) / Math.max(steps.length - 1, 1);
    this.baseline = (row) => box.bottom - (steps.length - 1 - row) * this.pitch;
    this.itemCount = steps.length;
    drawXAxis(pen, box, x, theme);
    write(pen, "step", 6, (tallest + box.bottom) / 2, { colour: theme.muted, turned: true });

    const labelEvery = Math.ceil(14 / this.pitch);
    steps.forEach((step, row) => {
      const base = this.baseline(row);
      pen.beginPath();
      pen.moveTo(box.left, base);
      pen.lineTo(x(centres[row * bins]), base);
      for (let i = row * bins; i < (row + 1) * bins; i++) {
        pen.lineTo(x(centres[i]), base - tallest * heights[i]);
      }
      pen.lineTo(x(centres[(row + 1) * bins - 1]), base);
      pen.lineTo(box.right, base);
      const colour = row === this.cursor ? theme.orange : theme.blue;
      const strength = 15 + (55 * (row + 1)) / steps.length;
      pen.fillStyle = `color-mix(in srgb, ${colour} ${strength}%, ${theme.surface})`;
      pen.strokeStyle = colour;
      pen.fill();
      pen.stroke();
      if ((steps.length - 1 - row) % labelEvery === 0) {
        write(pen, count(step), box.left - 6, base - 2, { colour: theme.muted, align: "right" });
      }
    });
  }

  itemAt(_x, y) {
    const row = Math.ceil((y - this.baseline(0)) / this.pitch);
    return Math.max(0, Math.min(row, this.itemCount - 1));
  }

  describe(item) {
    const { steps, means, spreads } = this.spec;
    const text = `step ${count(steps[item])}\nmean ${number(means[item])}, std ${number(spreads[item])}`;
    return { x: this.element.clientWidth / 2, y: this.baseline(item), text };
  }
}
