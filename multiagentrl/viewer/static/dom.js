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

function formatter(digits) {
  const { format } = new Intl.NumberFormat("en", { ...digits, roundingPriority: "morePrecision", signDisplay: "negative" });
  return (value) => format(Number(value.toFixed(12))); // without what is left of sums that cancel
}

export const format = formatter({ maximumFractionDigits: 2, maximumSignificantDigits: 3 });
export const precise = formatter({ maximumFractionDigits: 0, maximumSignificantDigits: 6 });

/** Gives `node` the children of `wanted`. Those that stay keep the focus, and whatever the reader has chosen. */
export function update(node, wanted) {
  const [old, fresh] = [[...node.childNodes], [...wanted.childNodes]];
  fresh.forEach((child, place) => {
    const own = old[place];
    if (!own) node.append(child);
    else if (own.nodeType !== Node.ELEMENT_NODE || own.nodeName !== child.nodeName) own.isEqualNode(child) || own.replaceWith(child);
    else if (!own.isEqualNode(child)) {
      for (const name of own.getAttributeNames()) if (name !== "open" && !child.hasAttribute(name)) own.removeAttribute(name);
      for (const { name, value } of child.attributes) if (own.getAttribute(name) !== value) own.setAttribute(name, value);
      update(own, child);
    }
  });
  for (const extra of old.slice(fresh.length)) extra.remove();
}
