// Calls to the server. Its own messages are in English, so each failure is explained here.

import { $ } from "./dom.js";

// By the error's code, or else by the response's status.
const PROBLEMS = {
  context_length_exceeded: "Câu hỏi hoặc lời nhắc hệ thống quá dài đối với mô hình. Hãy rút ngắn lại.",
  string_above_max_length: "Văn bản quá dài. Hãy chia thành từng phần dưới 50.000 ký tự.",
  400: "Mô hình này không xử lý được yêu cầu đó.",
  403: "Máy chủ không cho phép truy cập qua địa chỉ này.",
  413: "Văn bản quá dài. Hãy rút ngắn lại.",
  429: "Máy chủ đang bận. Hãy thử lại sau ít phút.",
  500: "Máy chủ gặp lỗi. Hãy thử lại.",
};
const WRONG_KEY = "Khóa API không đúng.";

// A failure whose message is meant for the user.
export class Problem extends Error {}

export function explain(error) {
  return error instanceof Problem ? error.message : "Mất kết nối với máy chủ.";
}

export async function call(path, body, signal) {
  const key = $("key").value.trim();
  if (!/^[!-~]*$/.test(key)) throw new Problem(WRONG_KEY); // a header cannot hold it
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
  if (response.ok) {
    document.dispatchEvent(new Event("admitted"));
    return response;
  }
  if (response.status === 401) {
    $("key-form").hidden = false;
    throw new Problem(key ? WRONG_KEY : "Hãy nhập khóa API của máy chủ.");
  }
  const { error } = await response.json().catch(() => ({}));
  throw new Problem(PROBLEMS[error?.code] ?? PROBLEMS[response.status] ?? PROBLEMS[500]);
}

// The choice of each chunk in a stream. A stream that ends early is an error.
export async function* choices(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Problem(PROBLEMS[500]);
      yield chunk.choices[0];
    }
  }
  throw new Error("the stream ended early");
}
