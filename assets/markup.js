// Patching the DOM in place, so that a response never discards the user's focus or typed text.
import { captureEvents, createElement } from "./dom.js";

const lastMarkup = new WeakMap(); // by container
let editedInput = null; // the input whose text the user has typed but not yet committed

/** Set the value of an input or select, unless the user is editing it. */
export function setInputValue(input, value) {
  if (input === editedInput || input.value === value) return;
  const selectionLength = input.selectionEnd - input.selectionStart;
  const isAllSelected = input === document.activeElement && selectionLength === input.value.length;
  input.value = value;
  if (isAllSelected) input.select(); // as after Tab, so that typing still replaces the text
}

/** Return the key that matches a node with its new version when siblings are added or removed. */
function getNodeKey(node) {
  return [node.nodeName, node.id, node.classList?.[0], node.dataset?.key].join();
}

function patchNode(target, source) {
  if (target.nodeType !== Node.ELEMENT_NODE) {
    target.data = source.data;
    return;
  }
  const sourceValue = source.value; // read before `patchChildren` moves a select's options
  for (const name of target.getAttributeNames()) {
    if (!source.hasAttribute(name)) target.removeAttribute(name);
  }
  for (const { name, value } of source.attributes) {
    if (target.getAttribute(name) !== value) target.setAttribute(name, value);
  }
  patchChildren(target, source);
  if (target.matches("input, select")) setInputValue(target, sourceValue);
}

function patchChildren(target, source) {
  const unmatched = [...target.childNodes];
  const children = [...source.childNodes].map((node) => {
    const index = unmatched.findIndex((candidate) => getNodeKey(candidate) === getNodeKey(node));
    if (index < 0) return node;
    const [match] = unmatched.splice(index, 1);
    patchNode(match, node);
    return match;
  });
  for (const node of unmatched) node.remove();
  for (const [index, node] of children.entries()) {
    const current = target.childNodes[index] ?? null;
    if (current !== node) target.insertBefore(node, current);
  }
}

/** Make the children of `container` match `markup`, which the server has escaped. */
export function patchMarkup(container, markup) {
  if (lastMarkup.get(container) === markup) return;
  lastMarkup.set(container, markup);
  patchChildren(container, createElement("template", { innerHTML: markup }).content);
}

captureEvents(["input", "change", "focusout"], ({ type, target }) => {
  editedInput = type === "input" ? target : null;
});
