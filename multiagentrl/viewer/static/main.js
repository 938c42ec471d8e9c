import { ask, showTrouble } from "./api.js";
import { setTitle } from "./dom.js";
import { Live } from "./live.js";
import { Recorded } from "./recorded.js";

const site = await ask("site");
showTrouble(site.problem);
if (!site.problem) {
  setTitle(site.title);
  for (const node of document.querySelectorAll("[data-mode]")) node.hidden = node.dataset.mode !== site.mode;
  new (site.mode === "live" ? Live : Recorded)(site).run();
}
