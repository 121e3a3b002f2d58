// What the two tabs share: the tab bar, the API key and the kind of model.

import "./accents.js";
import { call, explain } from "./api.js";
import { questionButtons } from "./chat.js";
import { $, onSubmit } from "./dom.js";

let askingForModel = false;

async function showModel() {
  askingForModel = true;
  try {
    const [model] = (await (await call("v1/models")).json()).data;
    $("model").textContent = model.id;
    for (const each of document.querySelectorAll(".for-search")) each.hidden = Boolean(model.taught);
    for (const each of document.querySelectorAll(".for-taught")) each.hidden = !model.taught;
    $("examples").replaceChildren(...questionButtons(model.examples ?? []));
    if (model.taught) select($("chat-tab")); // A bot cannot restore accents.
  } catch (error) {
    $("server-problem").textContent = explain(error);
  }
  askingForModel = false;
}

// Any call that succeeds proves the key, whichever button made it.
document.addEventListener("admitted", () => {
  $("key-form").hidden = true;
  $("server-problem").textContent = "";
  if (!$("model").textContent && !askingForModel) showModel();
});
$("key").addEventListener("input", () => ($("server-problem").textContent = ""));
onSubmit("key-form", showModel);

const tabs = [...document.querySelectorAll("[role=tab]")];
function select(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    $(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  chosen.focus();
}
tabs.forEach((tab, index) => {
  tab.addEventListener("click", () => select(tab));
  tab.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") select(tabs[1 - index]);
  });
});

showModel();
