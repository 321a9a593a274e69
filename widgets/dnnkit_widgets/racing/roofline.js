// The roofline, and a named point for each algorithm. Shows a `Roofline` of charts.py.

import { write } from "../drawing/canvas/axes.js";
import { LineChart } from "../drawing/canvas/line-chart.js";

const overlap = (a, b, room = 11) =>
  a.left < b.right && b.left < a.right && Math.abs(a.y - b.y) < room;

export class Roofline extends LineChart {
  get points() {
    return this.spec.points;
  }

  draw(pen, size, theme) {
    const { cursor } = this;
    this.cursor = null; // A line chart would draw a vertical line. Here the point grows instead.
    pen.save();
    super.draw(pen, size, theme);
    pen.restore();
    Object.assign(this, { cursor, itemCount: this.points.length });

    const places = this.points.map((_, item) => this.#place(item));
    const taken = places.map(([x, y]) => ({ left: x - 5, right: x + 5, y }));
    const [roof] = this.spec.series;
    const flat = { left: this.axes.x(roof.x[1]), right: size.width, y: this.axes.y(roof.y[1]) };
    this.points.forEach(({ name, colour }, item) => {
      const [x, y] = places[item];
      pen.beginPath();
      pen.arc(x, y, item === cursor ? 6.5 : 4.5, 0, 2 * Math.PI);
      pen.fillStyle = theme[colour];
      pen.fill();
      const width = pen.measureText(name).width;
      const spots = [0, -8, 8, -13, 13, -22, 22].flatMap((down) =>
        [x + 8, x - 8 - width].map((left) => ({ left, right: left + width, y: y + down })),
      );
      const fits = (spot) =>
        spot.left > this.axes.box.left && spot.right < size.width && !overlap(spot, flat, 6);
      const spot = spots.find((each) => fits(each) && !taken.some((other) => overlap(each, other)));
      if (!spot) return; // There is no room for the name, but the tooltip shows it.
      taken.push(spot);
      Object.assign(pen, { strokeStyle: theme.surface, lineWidth: 3, textBaseline: "middle" });
      pen.strokeText(name, spot.left, spot.y);
      write(pen, name, spot.left, spot.y, { colour: theme.ink, align: "left" });
    });
  }

  #place(item) {
    return [this.axes.x(this.points[item].x[0]), this.axes.y(this.points[item].y[0])];
  }

  itemAt(x, y) {
    const distances = this.points.map((_, item) => {
      const [across, down] = this.#place(item);
      return Math.hypot(across - x, down - y);
    });
    const least = Math.min(...distances);
    return least < 30 ? distances.indexOf(least) : null;
  }

  describe(item) {
    const [{ name, x: intensity, y: speed }, [x, y]] = [this.points[item], this.#place(item)];
    const figures = [
      `${this.axes.y.format(speed[0])} ${this.spec.y.label}`,
      `${this.axes.x.format(intensity[0])} operations a byte`,
    ];
    return { x, y, item, text: `${name}\n${figures.join(", ")}` };
  }
}
