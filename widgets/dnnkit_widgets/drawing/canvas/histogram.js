// How many values fall in each bin. Shows a `Histogram` of charts.py.

import { number, percent } from "../format.js";
import { drawAxes, write } from "./axes.js";
import { Chart } from "./chart.js";

const SPAN_ROW = 18;

export class Histogram extends Chart {
  draw(pen, size, theme) {
    const { counts, low, high, x: xAxis, colour, spans } = this.spec;
    this.total = counts.reduce((sum, count) => sum + count, 0) || 1;
    this.itemCount = counts.length;
    this.axes = drawAxes(pen, size, theme, {
      xAxis,
      yAxis: { unit: "percent", low: 0 },
      xExtent: [low, high],
      yExtent: [0, Math.max(...counts, 1) / this.total],
      top: 8 + SPAN_ROW * spans.length,
    });
    for (const [row, span] of spans.entries()) this.#drawSpan(pen, span, row, theme);

    const { box, x, y } = this.axes;
    counts.forEach((count, bin) => {
      const [left, right] = this.#edges(bin).map(x);
      if (!count || left < box.left - 1 || right > box.right + 1) return;
      const height = Math.max(box.bottom - y(count / this.total), 1); // One value still shows.
      const gap = right - left > 3 ? 1 : 0;
      pen.fillStyle = bin === this.cursor ? theme.ink : theme[colour];
      pen.fillRect(left, box.bottom - height, right - left - gap, height);
    });
  }

  /** A named range of the axis: a ribbon above the plot, and a tint beneath it. */
  #drawSpan(pen, { low, high, text, colour }, row, theme) {
    const { box, x } = this.axes;
    const [left, right] = [Math.max(x(low), box.left), Math.min(x(high), box.right)];
    if (right <= left) return;
    pen.fillStyle = theme[colour];
    pen.globalAlpha = 0.25;
    pen.fillRect(left, SPAN_ROW * row, right - left, SPAN_ROW - 2);
    pen.globalAlpha = 0.06;
    pen.fillRect(left, box.top - 8, right - left, box.bottom - box.top + 8);
    pen.globalAlpha = 1;
    const style = { colour: theme.ink, fit: right - left - 4 };
    write(pen, text, (left + right) / 2, SPAN_ROW * (row + 0.5) - 1, style);
  }

  #edges(bin) {
    const { counts, low, high } = this.spec;
    return [bin, bin + 1].map((edge) => low + ((high - low) * edge) / counts.length);
  }

  itemAt(pointerX) {
    const [left, right] = [this.spec.low, this.spec.high].map(this.axes.x);
    const bin = Math.floor(((pointerX - left) / (right - left)) * this.itemCount);
    return bin >= 0 && bin < this.itemCount ? bin : null;
  }

  describe(item) {
    const { x, y } = this.axes;
    const [from, to] = this.#edges(item);
    const count = this.spec.counts[item];
    const share = count / this.total;
    const text = `${x.format(from)} to ${x.format(to)}\n${number(count)} values (${percent(share)})`;
    return { x: x((from + to) / 2), y: y(share), text, item };
  }
}
