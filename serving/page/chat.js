// The chat. A question stays in the log whatever becomes of its answer.

import { call, choices, explain } from "./api.js";
import { $, button, element, onEnter, onEscape, onSubmit } from "./dom.js";
import { readSettings } from "./settings.js";

const SCORE_NOTE = "Điểm càng gần 0 thì mô hình càng tự tin, nhưng tự tin chưa chắc đã đúng.";

let history = [];
let answering = null; // the AbortController of the answer that is being written

function chatRequest(question, settings) {
  const system = $("system").value.trim();
  const messages = [...history, { role: "user", content: question }];
  if (system) messages.unshift({ role: "system", content: system });
  return { messages, stream: true, details: true, ...settings };
}

function keepingLatestInView(change) {
  const log = $("log");
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function setAnswering(controller) {
  // A button that is disabled or removed would take the keyboard's focus with it.
  if (document.activeElement.matches("#stop, .asks")) $("question").focus();
  answering = controller;
  for (const each of document.querySelectorAll(".asks")) each.disabled = Boolean(controller);
  $("stop").disabled = !controller;
}

function describeBeams({ score, best, finish_reason }) {
  const format = (value) => value.toFixed(3).replace(".", ",");
  const others = best.slice(1).map((beam) => {
    return element("li", "", element("span", "score", format(beam.score)), beam.text);
  });
  const notes = [`Điểm ${format(score)}`];
  if (finish_reason === "length") notes.push("chạm giới hạn độ dài");
  if (others.length) notes.push(`${others.length} phương án khác`);
  const summary = element("summary", "", notes.join(" · "));
  const box = element("details", "", summary, element("small", "", SCORE_NOTE), element("ol", "", ...others));
  box.addEventListener("toggle", () => box.scrollIntoView({ block: "nearest" }));
  return box;
}

export function questionButtons(questions) {
  return questions.map((question) => button("asks", question, () => ask(question)));
}

// Says why a turn has no answer, and offers to send its question again or to change it.
function describeFailure(turn, question, reason) {
  const retry = button("asks", "Thử lại", () => ask(question, () => turn.remove()));
  const edit = button("", "Sửa câu hỏi", () => {
    turn.remove();
    $("question").value = [question, $("question").value].filter(Boolean).join("\n");
    $("question").focus();
  });
  return element("div", "actions", reason, retry, edit);
}

// `onSent` takes the question away from where it was, once the settings have proved valid.
async function ask(question, onSent) {
  const settings = !answering && question && readSettings();
  if (!settings) return;
  setAnswering(new AbortController());
  onSent?.();
  const text = element("p", "");
  const answer = element("div", "assistant", text);
  const turn = element("div", "turn", element("div", "user", element("p", "", question)), answer);
  answer.setAttribute("aria-busy", "true");
  $("log").append(turn);
  $("log").scrollTop = $("log").scrollHeight;
  const show = (node) => keepingLatestInView(() => answer.append(node));

  let written = "";
  let failure = null;
  try {
    const response = await call("v1/chat/completions", chatRequest(question, settings), answering.signal);
    for await (const choice of choices(response)) {
      written += choice.delta.content ?? "";
      // A bot's text lists its suggestions below its first line, and buttons replace that list.
      const suggestions = questionButtons(choice.suggestions ?? []);
      keepingLatestInView(() => (text.textContent = suggestions.length ? written.split("\n")[0] : written));
      if (suggestions.length) show(element("div", "actions", ...suggestions));
      if (choice.best) show(describeBeams(choice));
    }
  } catch (error) {
    const stopped = answering.signal.aborted;
    const reason = stopped ? element("small", "", "Đã dừng") : element("div", "", explain(error));
    if (!stopped) reason.setAttribute("role", "alert");
    // Text that the user chose to stop is a turn of the chat. Text that was cut off is not.
    if (!stopped || !written) failure = describeFailure(turn, question, reason);
    show(failure ?? reason);
  }
  if (turn.isConnected && !failure) {
    history.push({ role: "user", content: question }, { role: "assistant", content: written });
  }
  answer.classList.toggle("failed", Boolean(failure));
  answer.removeAttribute("aria-busy");
  setAnswering(null);
}

function send() {
  ask($("question").value.trim(), () => ($("question").value = ""));
}

function stop() {
  answering?.abort();
}

function clear() {
  stop();
  history = [];
  $("log").replaceChildren();
  $("question").focus();
}

onSubmit("ask", send);
onEnter("question", (event) => !event.shiftKey, send);
onEscape("chat", stop);
$("stop").addEventListener("click", stop);
$("clear").addEventListener("click", clear);
