// The diagnosis in words. Shows a `Table` whose rows are a finding, its evidence and a thing to try.

import { element, listIn, setText } from "../../drawing/html/dom.js";

function finding() {
  const texts = [element("b"), element("span"), element("span")];
  const [title, evidence, advice] = texts;
  const suggestion = element("p", {}, element("em", {}, "Try this. "), advice);
  const node = element("div.dk-alert", {}, title, element("p", {}, evidence), suggestion);
  const update = (row) => {
    for (const [column, text] of texts.entries()) setText(text, row[column] ?? "");
    suggestion.hidden = !row[2];
    node.classList.toggle("dk-healthy", !row[2]);
  };
  return { element: node, update };
}

export function findings() {
  const list = element("div.dk-findings");
  const show = listIn(list, finding);
  return { element: list, update: ({ rows }) => show(rows) };
}
