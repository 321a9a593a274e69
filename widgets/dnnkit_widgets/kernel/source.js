// The kernel's source, with each line's accesses, counts and faults.

import { element, listIn, setText } from "../drawing/html/dom.js";

const COUNTS = {
  sectors: "32-byte pieces of global memory, in the whole launch",
  conflicts: "extra passes over shared memory, in the whole launch",
  diverged: "times that the threads of a warp took different paths, in the whole launch",
};

/** Colour a node as a cell with this code. */
export function tint(node, [colour, opacity]) {
  node.style.background = `color-mix(in srgb, var(--dk-${colour}) ${100 * opacity}%, transparent)`;
}

/** `onChoose` gets a line's number, or null when the chosen line is clicked again. */
export function sourceListing(onChoose) {
  const headings = Object.entries(COUNTS).map(([name, title]) => element("span", { title }, name));
  const head = element("div.dk-line.dk-line-head", {}, element("code"), ...headings);
  const listing = element("div.dk-listing", {}, head);
  let [tones, faultShown] = [[], ""];

  const showLines = listIn(listing, () => {
    let line = null;
    const [dot, number, code] = [element("i"), element("small"), element("code")];
    const [counts, faults] = [headings.map(() => element("span")), element("em")];
    const onclick = () => onChoose(line.chosen ? null : line.number);
    const row = element("button.dk-line", { onclick }, number, dot, code, ...counts, faults);
    const piece = ([kind, text]) => (kind ? element(`span.dk-code-${kind}`, {}, text) : text);
    const update = (next) => {
      if (!line) {
        code.append(...next.pieces.map(piece));
        code.style.setProperty("--indent", `${code.textContent.search(/\S|$/)}ch`);
        setText(number, String(next.number));
        for (const [i, count] of next.counts.entries()) {
          setText(counts[i], count ? count.toLocaleString("en") : "");
        }
      }
      line = next;
      dot.hidden = !line.code;
      tint(dot, tones[line.code]);
      setText(faults, line.faults.join("\n"));
      faults.hidden = !line.faults.length;
      row.classList.toggle("dk-faulty", !faults.hidden);
      row.setAttribute("aria-pressed", line.chosen);
    };
    return { element: row, update };
  });

  return {
    element: listing,
    update(spec) {
      tones = spec.tones;
      showLines(spec.lines);
      for (const [i, heading] of headings.entries()) {
        const isUsed = spec.lines.some(({ counts }) => counts[i]);
        listing.style.setProperty(`--count-${i}`, isUsed ? "52px" : "0px");
        heading.style.visibility = isUsed ? "" : "hidden";
      }
      const faulty = listing.querySelector(".dk-faulty");
      if (faulty && faulty.textContent !== faultShown) {
        listing.scrollTop = faulty.offsetTop - listing.clientHeight / 2;
      }
      faultShown = faulty?.textContent;
    },
  };
}
