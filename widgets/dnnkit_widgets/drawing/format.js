// Formatting numbers for display.

const minus = (text) => text.replaceAll("-", "−");

// A formatter is slow to make, and a frame has hundreds of numbers.
const FORMATTERS = Array.from(
  { length: 21 },
  (_, index) => new Intl.NumberFormat("en", { maximumSignificantDigits: index + 1 }),
);
const rounded = (value, digits) => minus(FORMATTERS[digits - 1].format(value));

/** 0.0123, 1,200 or 4.56e−7, to `digits` significant digits; whole numbers stay whole. */
export function number(value, digits = 3) {
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e9) return rounded(value + 0, 9);
  if (size >= 1e-3 && size < 1e6) return rounded(value, digits);
  return scientific(value, digits);
}

export function scientific(value, digits = 3) {
  return minus(value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e"));
}

export function percent(fraction) {
  return `${number(100 * fraction)}%`;
}

/** Write `value` in the largest of `units`, each 1,000 times the last, that it fills. */
function inUnits(value, units) {
  const power = Math.max(
    units.findLastIndex((_, power) => value >= 1000 ** power),
    0,
  );
  return `${number(Number((value / 1000 ** power).toPrecision(3)))} ${units[power]}`.trim();
}

export const seconds = (value) => (value ? inUnits(value * 1e9, ["ns", "µs", "ms", "s"]) : "0");
export const bytes = (value) => inUnits(value, ["B", "kB", "MB", "GB", "TB"]);
export const count = (value) => (value < 1e4 ? number(value) : inUnits(value, ["", "k", "M", "G"]));

/** 2⁻¹⁴, from the exponent. */
export function powerOfTwo(exponent) {
  const raise = (sign) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[sign] ?? "⁻";
  return `2${[...String(Math.round(exponent))].map(raise).join("")}`;
}

/** The formats that a chart's description can name as a `unit`. */
export const UNITS = { number, percent, seconds, bytes, count, log2: powerOfTwo };
