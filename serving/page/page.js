// Text reaches the page only through textContent and append, so it is never read as HTML.

const $ = (id) => document.getElementById(id);
const PROBLEMS = {
  400: "Yêu cầu không hợp lệ",
  401: "Cần nhập đúng khóa API",
  413: "Văn bản quá dài",
  429: "Máy chủ đang bận, hãy thử lại sau",
};

let apiKey = "";
let history = [];
let answering = null; // the AbortController of the answer that is being written

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

async function call(path, body, signal) {
  $("problem").textContent = "";
  const headers = { "Content-Type": "application/json" };
  if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
  $("key-form").hidden = response.status !== 401;
  if (response.ok) return response;
  const problem = PROBLEMS[response.status] ?? "Máy chủ gặp lỗi";
  const { error } = await response.json().catch(() => ({}));
  const explains = error && response.status !== 401;
  throw new Error(explains ? `${problem}: ${error.message}` : `${problem}.`);
}

function report(error) {
  if (error.name === "AbortError") return;
  const offline = error instanceof TypeError;
  $("problem").textContent = offline ? "Không kết nối được với máy chủ." : error.message;
}

async function* choices(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(`Máy chủ gặp lỗi: ${chunk.error.message}`);
      yield chunk.choices[0];
    }
  }
  throw new Error("Câu trả lời bị gián đoạn.");
}

// Chat

function chatRequest(question) {
  const system = $("system").value.trim();
  const messages = [...history, { role: "user", content: question }];
  if (system) messages.unshift({ role: "system", content: system });
  const settings = [...new FormData($("settings"))].filter(([, value]) => value !== "");
  const numbers = Object.fromEntries(settings.map(([name, value]) => [name, Number(value)]));
  return { messages, stream: true, details: true, ...numbers };
}

function describeEnd({ score, best, finish_reason }) {
  const note = `Điểm ${score.toFixed(3)}${finish_reason === "length" ? " · chạm giới hạn độ dài" : ""}`;
  const others = best.slice(1).map((beam) => {
    return element("li", "", element("span", "score", beam.score.toFixed(3)), beam.text);
  });
  if (!others.length) return element("small", "", note);
  const summary = element("summary", "", `${note} · ${others.length} phương án khác`);
  return element("details", "", summary, element("ol", "", ...others));
}

function keepingLatestInView(change) {
  const log = $("log");
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function setAnswering(controller) {
  if ([$("send"), $("stop")].includes(document.activeElement)) $("question").focus();
  answering = controller;
  $("send").disabled = Boolean(controller);
  $("stop").disabled = !controller;
}

async function ask() {
  const question = $("question").value.trim();
  if (answering || !question) return;
  if (!$("settings").checkValidity()) {
    $("settings-box").open = true;
    $("settings").reportValidity();
    return;
  }
  const turns = history; // clearing the chat replaces it, so a late answer is not carried over
  const text = element("p", "");
  const asked = element("div", "user", element("p", "", question));
  const answer = element("div", "assistant", text);
  answer.setAttribute("aria-busy", "true");
  $("log").append(asked, answer);
  $("log").scrollTop = $("log").scrollHeight;
  $("question").value = "";
  setAnswering(new AbortController());
  try {
    const response = await call("v1/chat/completions", chatRequest(question), answering.signal);
    for await (const choice of choices(response)) {
      keepingLatestInView(() => {
        text.textContent += choice.delta.content ?? "";
        if (choice.finish_reason) answer.append(describeEnd(choice));
      });
    }
  } catch (error) {
    report(error);
    keepingLatestInView(() => answer.append(element("small", "", "Đã dừng")));
    if (!text.textContent) {
      // Nothing came of it, so the question goes back to where it can be sent again.
      asked.remove();
      answer.remove();
      if (turns === history) $("question").value ||= question;
    }
  }
  if (answer.isConnected) {
    turns.push({ role: "user", content: question }, { role: "assistant", content: text.textContent });
  }
  answer.removeAttribute("aria-busy");
  setAnswering(null);
}

function clear() {
  answering?.abort();
  history = [];
  $("log").replaceChildren();
  $("problem").textContent = "";
  $("question").focus();
}

// Accents

async function restore() {
  const text = $("bare").value;
  const output = $("restored");
  if (!text.trim() || output.hasAttribute("aria-busy")) return;
  output.replaceChildren();
  output.setAttribute("aria-busy", "true");
  try {
    const restored = await (await call("accents", { text })).json();
    const typed = text.split(/(\s+)/);
    restored.text.split(/(\s+)/).forEach((word, index) => {
      output.append(word === typed[index] ? word : element("mark", "", word));
    });
  } catch (error) {
    report(error);
  }
  output.removeAttribute("aria-busy");
}

// Wiring

function onSubmit(id, action) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

function onEnter(id, applies, action) {
  $(id).addEventListener("keydown", (event) => {
    // Safari ends a composition just before its Enter, which then has only this key code.
    const composing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || composing || !applies(event)) return;
    event.preventDefault();
    action();
  });
}

async function showModel() {
  try {
    $("model").textContent = (await (await call("v1/models")).json()).data[0].id;
  } catch (error) {
    report(error);
  }
}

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

onSubmit("ask", ask);
onSubmit("restore", restore);
onSubmit("key-form", () => {
  apiKey = $("key").value.trim();
  showModel();
});
onEnter("question", (event) => !event.shiftKey, ask);
onEnter("bare", (event) => event.ctrlKey || event.metaKey, restore);
$("stop").addEventListener("click", () => answering?.abort());
$("clear").addEventListener("click", clear);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) answering?.abort();
});
showModel();
