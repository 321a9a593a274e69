// The browser's half of a view: frames come in, commands go out. See view.py.

import { element } from "./dom.js";

const ARRAY_TYPES = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };

// Each message makes the kernel busy for a moment, and JupyterLab then redraws its toolbars.
const FRAMES_A_RECEIPT = 5;

/** JupyterLab would take arrow keys and letters as shortcuts. Save and Run still reach it. */
function keepFromNotebook(event) {
  const isCommand = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter");
  if (!isCommand) event.stopPropagation();
}

/**
 * Make a view from `build(root, send)`, which fills `root` and returns a function that shows a
 * frame. `send("select", { layer })` calls `on_select(layer=...)` in Python.
 */
export function defineView(build) {
  return ({ model, el }) => {
    const root = element("div.dk-view", { onkeydown: keepFromNotebook });
    const problem = element("p.dk-alert", { role: "alert", hidden: true });
    el.append(root);
    const show = build(root, (command, options = {}) => {
      problem.hidden = true;
      model.send({ kind: "command", command, options });
    });
    root.append(problem);

    let [repaint, receipted] = [0, 0];
    function receive(message, buffers) {
      if (message.kind === "problem") {
        problem.textContent = message.text;
        problem.hidden = false;
      } else if (message.kind === "frame") {
        cancelAnimationFrame(repaint); // Only the newest frame is worth drawing.
        repaint = requestAnimationFrame(() => {
          show(unpack(message.frame, buffers));
          if (message.number < receipted + FRAMES_A_RECEIPT) return;
          receipted = message.number;
          model.send({ kind: "drawn", number: receipted });
        });
      }
    }
    model.on("msg:custom", receive);
    model.send({ kind: "opened" });
    return () => {
      cancelAnimationFrame(repaint);
      model.off("msg:custom", receive);
      root.remove(); // JupyterLab holds on to `el` for as long as the kernel lives.
    };
  };
}

/** Undo `pack` in frames.py. An array comes out as a flat typed array with a `shape`. */
function unpack(value, buffers) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => unpack(item, buffers));
  if ("$number" in value) return Number(value.$number);
  if ("$array" in value) {
    const { buffer, byteOffset, byteLength } = buffers[value.$array];
    const aligned = buffer.slice(byteOffset, byteOffset + byteLength);
    return Object.assign(new ARRAY_TYPES[value.dtype](aligned), { shape: value.shape });
  }
  return Object.fromEntries(Object.entries(value).map(([k, v]) => [k, unpack(v, buffers)]));
}
