// What all charts share: a sharp canvas that follows its size and theme, and a cursor that the
// pointer and the arrow keys both move.

import { element, setText } from "../html/dom.js";
import { readTheme } from "./colour.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// JupyterLab records its theme in the attributes of <body>.
new MutationObserver(() => {
  for (const chart of document.querySelectorAll(".dk-chart")) {
    chart.dispatchEvent(new Event("themechange"));
  }
}).observe(document.body, { attributeFilter: ["data-jp-theme-name", "class"] });

/**
 * A chart shows `spec`, a description from charts.py, whose items it numbers from zero.
 * A subclass provides:
 *
 *     draw(pen, size, theme)   paint `this.spec`, and set `this.itemCount`
 *     itemAt(x, y)             the number of the item at a point, or null
 *     describe(item)           `{ x, y, text }` for the tooltip; `onPick` receives it too
 */
export class Chart {
  spec = null;
  cursor = null;
  itemCount = 0;
  #width = 0;
  #theme = null;

  constructor({ height = 180, onPick = null } = {}) {
    this.height = height;
    this.canvas = element("canvas", { tabindex: 0, role: "img" });
    this.tooltip = element("div.dk-tooltip", { role: "status", hidden: true });
    this.element = element("div.dk-chart", {}, this.canvas, this.tooltip);
    this.element.classList.toggle("dk-pickable", onPick !== null);
    this.#listen(() => this.cursor !== null && onPick?.(this.describe(this.cursor)));

    const restyle = () => {
      if (!this.element.isConnected) return;
      this.#theme = readTheme(this.element);
      this.redraw();
    };
    this.element.addEventListener("themechange", restyle);
    new ResizeObserver(([{ contentRect }]) => {
      this.#width = Math.floor(contentRect.width);
      requestAnimationFrame(restyle); // Drawing may resize, so do it outside the observer.
    }).observe(this.element);
  }

  update(spec) {
    this.spec = spec;
    this.canvas.setAttribute("aria-label", spec.title);
    this.redraw();
  }

  /** How tall to be at a given width. */
  heightAt(_width) {
    return this.height;
  }

  /** The item that an arrow key leads to. */
  neighbour(item, across, down) {
    return item + across + down;
  }

  redraw() {
    if (!this.spec || !this.#width || !this.#theme) return;
    const size = { width: this.#width, height: Math.ceil(this.heightAt(this.#width)) };
    const density = window.devicePixelRatio;
    const [width, height] = [Math.round(size.width * density), Math.round(size.height * density)];
    if (this.canvas.width !== width || this.canvas.height !== height) {
      Object.assign(this.canvas, { width, height });
      this.canvas.style.height = `${size.height}px`;
    }
    const pen = this.canvas.getContext("2d");
    pen.reset();
    pen.scale(density, density);
    pen.font = this.#theme.font;
    this.draw(pen, size, this.#theme);
    if (this.cursor >= this.itemCount) this.cursor = null;
    this.#showTooltip();
  }

  #showTooltip() {
    this.tooltip.hidden = this.cursor === null;
    if (this.cursor === null) return;
    const { x, y, text } = this.describe(this.cursor);
    setText(this.tooltip, text);
    const half = this.tooltip.offsetWidth / 2;
    this.tooltip.style.left = `${Math.max(half, Math.min(x, this.#width - half))}px`;
    this.tooltip.style.top = `${y}px`;
  }

  #point(item) {
    if (item === this.cursor) return;
    this.cursor = item;
    this.redraw();
  }

  #listen(pick) {
    const on = (type, listener) => this.canvas.addEventListener(type, listener);
    const follow = (event) => {
      if (this.itemCount) this.#point(this.itemAt(event.offsetX, event.offsetY));
    };
    on("pointermove", follow);
    on("pointerdown", follow);
    on("pointerleave", () => this.#point(null));
    on("blur", () => this.#point(null));
    on("click", pick);
    on("keydown", (event) => {
      if (event.key in ARROWS) {
        const next = this.cursor === null ? 0 : this.neighbour(this.cursor, ...ARROWS[event.key]);
        if (next >= 0 && next < this.itemCount) this.#point(next);
      } else if (event.key === "Enter" || event.key === " ") pick();
      else if (event.key === "Escape") this.#point(null);
      else return;
      event.preventDefault();
    });
  }
}
