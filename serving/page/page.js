// What the two tabs share: the tab bar, the API key and the kind of model.

import "./accents.js";
import { call, explain } from "./api.js";
import { questionButtons } from "./chat.js";
import { $, onSubmit } from "./dom.js";

const STARTER = {
  invitation:
    "Mô hình mẫu này thuộc lòng một câu giới thiệu về khoảng 1.500 địa danh, nhân vật và khái niệm. " +
    "Nó có thể nhầm, nên hãy kiểm tra lại. Ví dụ:",
  examples: ["Hà Nội là gì?", "Nguyễn Du là ai?", "Mặt Trăng là gì?"],
};

let askingForModel = false;

function invite({ invitation, examples }) {
  $("invitation").textContent = invitation;
  $("examples").replaceChildren(...questionButtons(examples));
}

async function showModel() {
  askingForModel = true;
  try {
    const [model] = (await (await call("v1/models")).json()).data;
    $("model").textContent = model.id;
    if (model.taught) {
      select($("chat-tab")); // A bot cannot restore accents.
      for (const each of document.querySelectorAll(".for-search")) each.hidden = true;
      invite({ invitation: "Xin chào! Bạn cần hỏi gì? Ví dụ:", examples: model.examples });
    } else if (model.id === "sai-starter") {
      invite(STARTER);
    }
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
