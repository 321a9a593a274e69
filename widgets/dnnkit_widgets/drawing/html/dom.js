// Building pages. Strings always become text nodes, so a layer's name can never act as markup.

/** `element("p.note", { title: "Hello" }, "some text", child)`; `onclick` and the like listen. */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "hidden") node.hidden = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Change a node's text only if it differs, which leaves a selection in it alone. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Return a function that shows a list in `parent`. `create(index)` returns `{ element, update }`.
 * Rows are reused from frame to frame, so that they keep the focus and clicks land on them.
 */
export function listIn(parent, create) {
  const rows = [];
  return (items) => {
    for (const row of rows.splice(items.length)) row.element.remove();
    while (rows.length < items.length) {
      rows.push(create(rows.length));
      parent.append(rows.at(-1).element);
    }
    for (const [index, item] of items.entries()) rows[index].update(item);
  };
}

/** Let the arrow keys move between the buttons in `parent`, pressing the one they reach. */
export function arrowKeysPress(parent) {
  parent.addEventListener("keydown", (event) => {
    const offset = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    const buttons = [...parent.querySelectorAll("button")];
    const next = offset && buttons[buttons.indexOf(event.target) + offset];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  });
  return parent;
}

/** Mark one of a group of buttons as chosen. The Tab key stops at that one only. */
export function setChosen(button, chosen, attribute = "aria-pressed") {
  if (button.getAttribute(attribute) === String(chosen)) return;
  button.setAttribute(attribute, chosen);
  button.tabIndex = chosen ? 0 : -1;
}
