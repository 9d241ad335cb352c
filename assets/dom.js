// DOM helpers, and the `parc:` events through which a module notifies those that import it.
//
// parc:changed   The state changed. Detail: { keys, resultKeys, isTransient }; see state.js.
// parc:released  A drag or the playback ended.
// parc:selected  A point of a plot was clicked. Detail: the URL keys that its trace sets, if any.
// parc:leaving   The page's layout is about to be replaced.
// parc:opened    The new layout is in the document.
// parc:drawn     A state was painted. Detail: its query. This event is public.

export function emit(name, detail) {
  document.dispatchEvent(new CustomEvent(`parc:${name}`, { detail }));
}

export function listen(name, listener) {
  document.addEventListener(`parc:${name}`, ({ detail }) => listener(detail));
}

/** Listen to DOM events in the capture phase, before Plotly or Dash can stop their propagation. */
export function captureEvents(types, listener) {
  for (const type of types) document.addEventListener(type, listener, true);
}

export function createElement(tagName, properties) {
  return Object.assign(document.createElement(tagName), properties);
}

export function selectAll(selector, root = document) {
  return [...root.querySelectorAll(selector)];
}

/** Set the text only if it differs, so that a live region is not announced again. */
export function setText(element, text) {
  if (element && element.textContent !== text) element.textContent = text;
}

export function showNotices(notices) {
  setText(document.getElementById("notices"), notices.join(" "));
}

/** Return `localStorage` or `sessionStorage` by name, or null if the browser blocks cookies. */
export function getStorage(name) {
  try {
    return window[name];
  } catch {
    return null;
  }
}
