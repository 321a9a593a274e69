// Scales turn values into pixels; axes show them.

import { scientific, UNITS } from "../format.js";

/** The least and greatest finite values in some arrays. On a log axis only positive ones count. */
export function extent(arrays, { log = false } = {}) {
  let [low, high] = [Infinity, -Infinity];
  for (const array of arrays) {
    for (const value of array) {
      if (!Number.isFinite(value) || (log && value <= 0)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  if (low > high) return log ? [0.1, 1] : [0, 1];
  return [low, high];
}

/** 1, 2 or 5 times a power of ten, cutting `span` into about `parts`. */
function roundStep(span, parts) {
  const power = 10 ** Math.floor(Math.log10(span / parts));
  return power * [1, 2, 5, 10].find((factor) => 1.3 * factor * power >= span / parts);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

function logTicks(low, high, parts) {
  const [from, to] = [Math.log10(low), Math.log10(high)];
  const powers = (...range) => multiples(...range).map((power) => Number(`1e${power}`));
  const perDecade = (1.4 * parts) / (to - from);
  if (perDecade < 2) return powers(Math.ceil(1 / perDecade), from, to);
  if (to - from < 0.7) return multiples(roundStep(high - low, parts), low, high);
  const factors = perDecade < 3 ? [1, 3] : [1, 2, 5];
  const ticks = powers(1, from - 1, to).flatMap((power) => factors.map((f) => f * power));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

/**
 * A function from values to pixels between `from` and `to`, with `ticks`, `format` and `label`.
 * `axis` is an `Axis` of charts.py; its limits, where it has them, replace those of the data.
 */
export function scale(axis, [least, greatest], [from, to], { spacing = 70, pad = 0 } = {}) {
  const [warp, unwarp] = axis.log ? [Math.log10, (v) => 10 ** v] : [(v) => v, (v) => v];
  const span = warp(greatest) - warp(least);
  const margin = span ? pad * span : Math.abs(warp(least)) / 2 || 0.5;
  const low = axis.low ?? unwarp(warp(least) - margin);
  let high = axis.high ?? unwarp(warp(greatest) + margin);
  if (!(high > low)) high = unwarp(warp(low) + 1);

  const [start, length] = [warp(low), warp(high) - warp(low)];
  const toPixel = (value) => from + ((warp(value) - start) / length) * (to - from);
  const parts = Math.max(2, Math.abs(to - from) / spacing);
  const whole = axis.unit === "count" || axis.unit === "log2";
  const step = Math.max(roundStep(high - low, parts), whole ? 1 : 0);
  const ticks = axis.log ? logTicks(low, high, parts) : multiples(step, low, high);
  const isVast = axis.log && high > 1e6 && (axis.unit ?? "number") === "number";
  const format = isVast ? briefly : UNITS[axis.unit ?? "number"];
  const named = axis.names && nameTicks(axis.names, Math.abs(to - from));
  return Object.assign(toPixel, { low, high, ticks, format, label: axis.label ?? "" }, named);
}

const briefly = (value) => (value < 1e4 ? UNITS.number(value) : scientific(value));

/** As many of the names as fit side by side along `length` pixels. */
function nameTicks(names, length) {
  const room = 6.5 * Math.max(...names.map((name) => name.length)) + 8;
  const every = Math.ceil((room * names.length) / length);
  const ticks = names.map((_, index) => index + 1).filter((tick) => (tick - 1) % every === 0);
  return { ticks, format: (tick) => names[tick - 1] };
}

/** Write text in one call. `turned` text reads upwards; text too long for `fit` is cut short. */
export function write(pen, text, x, y, options) {
  const { colour, align = "center", baseline = "middle", turned = false, fit = Infinity } = options;
  let shown = text;
  for (let end = text.length - 1; end > 0 && pen.measureText(shown).width > fit; end--) {
    shown = `${text.slice(0, end)}…`;
  }
  pen.save();
  Object.assign(pen, { fillStyle: colour, textAlign: align, textBaseline: baseline });
  pen.translate(x, y);
  if (turned) pen.rotate(-Math.PI / 2);
  pen.fillText(shown, 0, 0);
  pen.restore();
}

/** A crisp horizontal or vertical line. */
export function rule(pen, x0, y0, x1, y1, colour, dashes = []) {
  const snap = (position) => Math.round(position) + 0.5;
  pen.save();
  Object.assign(pen, { strokeStyle: colour, lineWidth: 1 });
  pen.setLineDash(dashes);
  pen.beginPath();
  pen.moveTo(snap(x0), snap(y0));
  pen.lineTo(snap(x1), snap(y1));
  pen.stroke();
  pen.restore();
}

export function widest(pen, texts) {
  return Math.max(0, ...texts.map((text) => pen.measureText(text).width));
}

/** The room that `drawXAxis` takes under a plot. */
export const heightOfXAxis = (axis) => (axis.label ? 34 : 20);

export function drawXAxis(pen, box, x, theme, { grid = false } = {}) {
  const colour = theme.muted;
  for (const tick of x.ticks) {
    rule(pen, x(tick), grid ? box.top : box.bottom, x(tick), box.bottom + 3, theme.grid);
    write(pen, x.format(tick), x(tick), box.bottom + 12, { colour });
  }
  rule(pen, box.left, box.bottom, box.right, box.bottom, theme.grid);
  write(pen, x.label, (box.left + box.right) / 2, box.bottom + 27, { colour });
}

/**
 * Draw a pair of axes that fill `size`, for data within `xExtent` and `yExtent`.
 * Returns the scales `x` and `y`, and the `box` that is left for the data.
 */
export function drawAxes(pen, size, theme, { xAxis, yAxis, xExtent, yExtent, top = 8 }) {
  const colour = theme.muted;
  const box = { top, right: size.width - 16, bottom: size.height - heightOfXAxis(xAxis) };
  const y = scale(yAxis, yExtent, [box.bottom, box.top], { spacing: 32, pad: 0.05 });
  box.left =
    Math.max(
      26,
      widest(
        pen,
        y.ticks.map((t) => y.format(t)),
      ),
    ) + (y.label ? 24 : 8);
  const x = scale(xAxis, xExtent, [box.left, box.right]);
  for (const tick of y.ticks) {
    rule(pen, box.left, y(tick), box.right, y(tick), theme.grid);
    write(pen, y.format(tick), box.left - 6, y(tick), { colour, align: "right" });
  }
  write(pen, y.label, 6, (box.top + box.bottom) / 2, { colour, turned: true });
  drawXAxis(pen, box, x, theme);
  return { box, x, y };
}
