// Building the page. Strings always go in as text.

export const byId = (id) => document.getElementById(id);

export function element(name, properties = {}, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

export function shape(name, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setTitle(title) {
  document.title = `${title} · multiagentrl`;
  setText(byId("title"), title);
}

/** Shows the text, or hides the node if there is none. */
export function say(node, text) {
  setText(node, text ?? "");
  node.hidden = !text;
}

export const seriesClass = (place) => `series-${place % 6}`;

export const format = new Intl.NumberFormat("en", { maximumFractionDigits: 2, signDisplay: "negative" }).format;
