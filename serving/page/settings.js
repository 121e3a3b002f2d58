// The decoding settings, read as Vietnamese users write numbers.

import { $ } from "./dom.js";

// "1.000" could be one or a thousand, so a whole number may have no separator.
const WHOLE = /^\d{1,15}$/;
const DECIMAL = /^-?\d*[.,]?\d+$/;

const filled = () => [...$("settings").elements].filter((input) => input.name && input.value.trim());
const number = (input) => Number(input.value.replace(",", "."));
const isWhole = (input) => input.inputMode === "numeric";

function isValid(input) {
  const { min, max = Infinity } = input.dataset;
  const wellFormed = (isWhole(input) ? WHOLE : DECIMAL).test(input.value.trim());
  return wellFormed && number(input) >= Number(min) && number(input) <= Number(max);
}

function requirement(input) {
  const { min, max } = input.dataset;
  const range = (max ? `từ ${min} đến ${max}` : `từ ${min} trở lên`).replaceAll(".", ",");
  const kind = isWhole(input) ? "số nguyên (chỉ gồm chữ số)" : "một số";
  return `“${input.labels[0].textContent.trim()}” phải là ${kind} ${range}.`;
}

// The settings as a request's fields, or null after pointing to one that is wrong.
export function readSettings() {
  const wrong = filled().find((input) => !isValid(input));
  $("settings-problem").textContent = wrong ? requirement(wrong) : "";
  if (!wrong) return Object.fromEntries(filled().map((input) => [input.name, number(input)]));
  $("settings-box").open = true;
  wrong.focus();
  return null;
}

$("settings").addEventListener("input", () => ($("settings-problem").textContent = ""));
