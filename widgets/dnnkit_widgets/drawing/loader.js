// anywidget loads a single module from a string, which cannot import "./axes.js".
// So Python sends every module that a view needs, and this file gives each an address of its own.

const RELATIVE_IMPORT = /from "(\.{1,2}\/[^"]+)"/g;

// A browser never unloads a module. Sharing addresses avoids a new copy for each re-run cell.
globalThis.dnnkitModules ??= new Map();
const addressOfSource = globalThis.dnnkitModules;

/** Return the address of every module. Each must come after those that it imports. */
function link(modules) {
  const addresses = new Map();
  for (const [path, source] of modules) {
    const linked = source.replace(RELATIVE_IMPORT, (_, relative) => {
      const imported = new URL(relative, `file:///${path}`).pathname.slice(1);
      return `from "${addresses.get(imported)}"`;
    });
    if (!addressOfSource.has(linked)) {
      const blob = new Blob([linked], { type: "text/javascript" });
      addressOfSource.set(linked, URL.createObjectURL(blob));
    }
    addresses.set(path, addressOfSource.get(linked));
  }
  return [...addresses.values()];
}

export default {
  /** Empty a closed widget's model, which JupyterLab never frees. It keeps two values of each. */
  initialize({ model }) {
    return () => {
      for (const nothing of [[], null]) model.set("_modules", nothing);
      for (const nothing of [{}, null]) model.set("_shown", nothing);
    };
  },
  async render(context) {
    const entry = await import(link(context.model.get("_modules")).at(-1));
    return entry.default(context);
  },
};
