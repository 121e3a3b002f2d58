// The tab that restores accents. A result stays until a newer one has arrived.

import { call, explain } from "./api.js";
import { $, element, onEnter, onEscape, onSubmit } from "./dom.js";

const output = $("restored");
let restoring = null; // the AbortController of the request that is running

function setRestoring(controller) {
  if (document.activeElement === $("cancel")) $("bare").focus();
  restoring = controller;
  output.setAttribute("aria-busy", Boolean(controller));
  $("cancel").disabled = !controller;
}

function showResult(typed, restored) {
  const before = typed.split(/(\s+)/);
  output.replaceChildren();
  restored.split(/(\s+)/).forEach((word, index) => {
    output.append(word === before[index] ? word : element("mark", "", word));
  });
  output.scrollTop = 0;
  $("restored-label").textContent = "Kết quả";
  $("copied").textContent = "";
  $("copy").disabled = false;
}

async function restore() {
  const text = $("bare").value;
  if (!text.trim()) return;
  cancel();
  const controller = new AbortController();
  setRestoring(controller);
  $("accents-problem").textContent = "";
  if (output.textContent) $("restored-label").textContent = "Kết quả lần trước";
  try {
    const response = await call("accents", { text }, controller.signal);
    showResult(text, (await response.json()).text);
  } catch (error) {
    if (!controller.signal.aborted) $("accents-problem").textContent = explain(error);
  }
  if (restoring === controller) setRestoring(null);
}

function cancel() {
  restoring?.abort();
}

function selectResult() {
  getSelection().selectAllChildren(output);
}

// navigator.clipboard is missing when the page comes over plain HTTP from another machine.
$("copy").addEventListener("click", () => {
  selectResult();
  document.execCommand("copy");
});
// Ctrl+A selects the result alone, and Ctrl+C with no selection copies all of it.
output.addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey)) return;
  const key = event.key.toLowerCase();
  if (key === "a") event.preventDefault();
  if (key === "a" || (key === "c" && getSelection().isCollapsed)) selectResult();
});
// The clipboard gets plain text, so that the highlights are not pasted with it.
output.addEventListener("copy", (event) => {
  event.clipboardData.setData("text/plain", getSelection().toString());
  event.preventDefault();
  $("copied").textContent = "Đã chép";
});

onSubmit("restore", restore);
onEnter("bare", (event) => event.ctrlKey || event.metaKey, restore);
onEscape("accents", cancel);
$("cancel").addEventListener("click", cancel);
