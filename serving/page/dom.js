// Text reaches the page only through textContent and append, so it is never read as HTML.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function button(className, label, action) {
  const node = element("button", className, label);
  node.addEventListener("click", action);
  return node;
}

export function onSubmit(id, action) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

export function onEnter(id, applies, action) {
  $(id).addEventListener("keydown", (event) => {
    // Safari ends a composition just before its Enter, which then has only this key code.
    const composing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || composing || !applies(event)) return;
    event.preventDefault();
    action();
  });
}

// Escape acts only on the tab that is showing.
export function onEscape(tab, action) {
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && !$(tab).hidden) action();
  });
}
