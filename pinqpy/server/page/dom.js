// Children that are strings become text nodes, so nothing from the data or an analyst is ever parsed as HTML.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else node.setAttribute(name, value);
  }
  return show(node, children);
}

// Lists of children are flattened, and false, null and "" are left out.
export function show(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export function say(node, ...children) {
  node.hidden = !show(node, children).hasChildNodes();
}

export const $ = (id) => document.getElementById(id);
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const button = (label, onclick, kind = "") => html("button", { type: "button", class: kind, onclick }, label);

export function table(header, rows, isNumber = () => false) {
  const line = (tag, cells) => html("tr", {}, cells.map((cell, i) => html(tag, isNumber(i) ? { class: "number" } : {}, cell)));
  return html("table", {}, html("thead", {}, line("th", header)), html("tbody", {}, rows.map((row) => line("td", row))));
}
