// DOM builders. Text is inserted only as text nodes, so user data cannot inject markup.

function initElement(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child));
  return element;
}

export const html = (tag, properties = {}, ...children) =>
  initElement(document.createElement(tag), properties, children);

export const svg = (tag, properties = {}, ...children) =>
  initElement(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

export const joinClasses = (flags) =>
  Object.keys(flags)
    .filter((name) => flags[name])
    .join(" ");
export const formatNumber = (value) => value.toLocaleString("en-US");
export const formatCount = (value, noun) =>
  `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;

export const createButton = (label, key, onclick, properties = {}) =>
  html("button", { type: "button", onclick, ...properties }, label, key && html("kbd", {}, key));

/** `options` are [value, text] pairs. */
export function createSelect(label, options, value, onSelect) {
  const allOptions = options.some(([option]) => option === value)
    ? options
    : [...options, [value, value]];
  const onchange = ({ target }) => {
    target.blur(); // restores the keyboard shortcuts
    onSelect(target.value);
  };
  return html(
    "select",
    { "aria-label": label, class: joinClasses({ set: value }), onchange },
    allOptions.map(([option, text]) =>
      html("option", { value: option, selected: option === value }, text),
    ),
  );
}

/** An empty or error state, displayed instead of a view's content. */
export const createNotice = (variant, heading, ...content) =>
  html(
    "div",
    { class: `notice ${variant}` },
    html("h2", {}, heading),
    content.map((part) => (typeof part === "string" ? html("p", {}, part) : part)),
  );

let toastTimer;

export function showToast(text, variant = "good") {
  const element = setChildren(
    document.getElementById("toast"),
    text[0].toUpperCase() + text.slice(1)
  );
  element.className = variant;
  element.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), variant === "good" ? 2500 : 8000);
}
