// Colours. Those of lines and text come from theme.css; colour maps are defined here.

const NAMES = [
  "ink",
  "muted",
  "grid",
  "surface",
  "blue",
  "orange",
  "green",
  "purple",
  "sky",
  "red",
];
const SERIES = ["blue", "orange", "green", "purple", "sky", "red"];

/** The theme in force at `node`: a colour for each of NAMES, `font`, `dark` and `series(i)`. */
export function readTheme(node) {
  const style = getComputedStyle(node);
  const theme = Object.fromEntries(NAMES.map((n) => [n, style.getPropertyValue(`--dk-${n}`)]));
  const redOfText = Number(style.color.match(/[\d.]+/)[0]);
  return {
    ...theme,
    font: `11px ${style.fontFamily}`,
    dark: redOfText > 128,
    series: (index) => theme[SERIES[index % SERIES.length]],
  };
}

/** 256 colours as [red, green, blue], blended between evenly spaced stops. */
function blend(stops) {
  const channels = stops.split(" ").map((hex) => hex.match(/../g).map((c) => parseInt(c, 16)));
  return Array.from({ length: 256 }, (_, level) => {
    const position = (level / 255) * (channels.length - 1);
    const below = Math.min(Math.floor(position), channels.length - 2);
    const share = position - below;
    return channels[below].map((c, i) => Math.round(c + share * (channels[below + 1][i] - c)));
  });
}

// All stay apart under the common kinds of colour blindness. Where zero means "nothing here"
// it fades into the page, so those maps have a version for each theme.
const VIRIDIS = blend("440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725");
const GREY = blend("000000 ffffff");
const LIGHT = {
  signed: blend("0b3d75 2f79b5 92c0de f4f4f2 f5b97f d9691a 7f2f04"),
  counts: blend("f4f6f9 b5d3ea 5a9fd0 1f66ac 0b3066"),
  magnitude: VIRIDIS,
  grey: GREY,
};
const DARK = {
  ...LIGHT,
  signed: blend("c4e4ff 56a5e6 27588a 222428 8a4a1c e88a30 ffddb0"),
  counts: blend("222428 23486e 3279b8 72b7ee d5ecff"),
};

/** NaN and infinity have a colour that is in no map. */
export const NOT_FINITE = [255, 0, 200];

export function colourMap(name, theme) {
  return (theme.dark ? DARK : LIGHT)[name];
}

export const css = ([red, green, blue]) => `rgb(${red} ${green} ${blue})`;

/** Black or white, whichever reads better on a colour. */
export const inkOn = ([red, green, blue]) =>
  0.3 * red + 0.59 * green + 0.11 * blue > 140 ? "#111" : "#fff";
