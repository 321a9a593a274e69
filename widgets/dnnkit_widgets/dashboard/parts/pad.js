// A pad to draw on, with a pointer or with the arrow keys. It reports its strokes, each a list of
// points between 0 and 1.

import { element } from "../../drawing/html/dom.js";
import { button } from "../../drawing/html/inputs.js";

const SIZE = 360; // The canvas has more pixels than it is shown with, to stay sharp.
const KEY_STEP = 1 / 16;
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HELP = "Drawing pad. The arrow keys move the pen; the space bar lowers and lifts it.";

export class Pad {
  #strokes = [];
  #position = [0.5, 0.25];
  #isDown = false;
  #report = 0;

  constructor({ onDraw }) {
    this.onDraw = onDraw;
    const attributes = { width: SIZE, height: SIZE, tabindex: 0, title: HELP, "aria-label": HELP };
    this.canvas = element("canvas", attributes);
    const clear = button("Clear", () => {
      this.#strokes = [];
      this.#isDown = false;
      this.#changed();
    });
    this.element = element("div.dk-pad", {}, this.canvas, clear);
    this.#listen();
  }

  /** After a reload the strokes come back from Python, once. */
  update({ strokes }) {
    if (this.#report) return;
    this.#strokes = strokes;
    this.#paint();
  }

  #listen() {
    const on = (type, listener) => this.canvas.addEventListener(type, listener);
    const under = (event) => [event.offsetX, event.offsetY].map((v) => v / this.canvas.clientWidth);
    on("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.#lower(under(event));
    });
    on("pointermove", (event) => event.buttons && this.#moveTo(under(event)));
    on("lostpointercapture", () => this.#lift());
    on("blur", () => this.#lift());
    on("focus", () => this.#paint());
    on("keydown", (event) => {
      const move = MOVES[event.key];
      if (move) this.#moveTo(this.#position.map((value, axis) => value + KEY_STEP * move[axis]));
      else if (event.key !== " ") return;
      else if (this.#isDown) this.#lift();
      else this.#lower(this.#position);
      event.preventDefault();
    });
  }

  #lower(point) {
    this.#isDown = true;
    this.#strokes.push([]);
    this.#moveTo(point);
  }

  #lift() {
    this.#isDown = false;
    this.#paint();
  }

  #moveTo(point) {
    this.#position = point.map((value) => Math.max(0, Math.min(value, 1)));
    if (!this.#isDown) return this.#paint();
    this.#strokes.at(-1).push(this.#position);
    this.#changed();
  }

  #changed() {
    this.#paint();
    clearTimeout(this.#report);
    this.#report = setTimeout(() => this.onDraw(this.#strokes), 60);
  }

  #paint() {
    const pen = this.canvas.getContext("2d");
    pen.reset();
    pen.scale(SIZE, SIZE);
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: 0.075, lineCap: "round" });
    pen.lineJoin = "round";
    for (const stroke of this.#strokes) {
      pen.moveTo(...stroke[0]);
      for (const point of stroke) pen.lineTo(...point);
    }
    pen.stroke();
    if (!this.canvas.matches(":focus-visible")) return;
    Object.assign(pen, { strokeStyle: "#56b4e9", lineWidth: 0.012 });
    pen.beginPath();
    pen.arc(...this.#position, 0.04, 0, 2 * Math.PI);
    pen.stroke();
  }
}
