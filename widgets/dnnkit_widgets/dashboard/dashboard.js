// The dashboard's page: a status line, the tab bar, and whichever tab is open. See dashboard.py.

import { arrowKeysPress, element, setChosen } from "../drawing/dom.js";
import { defineView } from "../drawing/view.js";
import { statusLine } from "./parts/status.js";
import { TABS } from "./tabs/tabs.js";

export default defineView((root, send) => {
  const status = statusLine();
  const buttons = Object.keys(TABS).map((tab) =>
    element("button", { role: "tab", value: tab, onclick: () => send("look", { tab }) }, tab),
  );
  const bar = arrowKeysPress(element("div.dk-tabs", { role: "tablist" }, ...buttons));
  const page = element("div", { role: "tabpanel" });
  root.classList.add("dk-dashboard");
  root.append(status.element, bar, page);

  const built = {};
  return (frame) => {
    status.update(frame.status);
    for (const each of buttons) setChosen(each, each.value === frame.tab, "aria-selected");
    built[frame.tab] ??= TABS[frame.tab](send);
    const tab = built[frame.tab];
    if (page.firstChild !== tab.element) page.replaceChildren(tab.element);
    page.setAttribute("aria-label", frame.tab);
    // A frame may repeat the last look inside the network, beside fresher curves.
    tab.update({ ...frame.panel, ...frame.curves });
  };
});
