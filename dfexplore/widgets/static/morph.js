// Brings the page in line with new HTML, keeping focus, scroll positions and what was typed.
//
// An element with another `data-key` is a new thing, and is replaced whole.
// The inside of one with `data-picture` belongs to pictures.js.

/** What Python last said that a field holds. While that stays, the field is the user's. */
const told = new WeakMap();

/** Makes the children of `parent` match `html`. While `typing`, fields are left alone. */
export function morph(parent, html, typing) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morphChildren(parent, template.content, typing);
}

function identity(node) {
  const marks = ["data-key", "name", "data-do"].map((name) => node.getAttribute?.(name));
  return [node.nodeName, node.hasAttribute?.("data-picture"), ...marks].join();
}

function morphChildren(parent, wanted, typing) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    const id = identity(child);
    if (!spare.has(id)) spare.set(id, []);
    spare.get(id).push(child);
  }
  const pairs = [...wanted.childNodes].map((fresh) => [spare.get(identity(fresh))?.shift(), fresh]);
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let cursor = parent.firstChild;
  for (const [old, fresh] of pairs) {
    // Moving an element drops its focus, so text between elements gives way.
    while (old?.nodeType === Node.ELEMENT_NODE && cursor?.nodeType === Node.TEXT_NODE) {
      cursor = cursor.nextSibling;
    }
    if (old && old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old ?? fresh, cursor);
    if (old) morphNode(old, fresh, typing);
  }
}

function morphNode(old, fresh, typing) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if ("picture" in old.dataset) {
    Object.assign(old.dataset, fresh.dataset);
    return;
  }
  const isText = old.matches("textarea, input:not([type=checkbox], [type=file])");
  if (isText && !told.has(old)) told.set(old, old.defaultValue);
  const { value, checked, defaultValue } = fresh;
  const chosen = old.value;
  morphAttributes(old, fresh);
  morphChildren(old, fresh, typing);
  if (old.matches("select")) old.value = typing ? chosen : value;
  if (typing) return;
  if (old.matches("[type=checkbox]:not([data-free])")) old.checked = checked;
  if (isText && told.get(old) !== defaultValue) {
    told.set(old, defaultValue);
    if (old.value !== value) old.value = value;
  }
}

function morphAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    // Whether a <details> is open is the user's choice.
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}
