// Loading a page's layout through the Dash callback in dashboard/app.py.
import { applyDisplayOptions } from "./display.js";
import { emit, selectAll, showNotices } from "./dom.js";
import { BASE_PATH, increaseTimeout, UNREACHABLE_NOTICE } from "./http.js";
import {
  formatUrl,
  getPageMetadata,
  getUrlQuery,
  getValue,
  pickKeys,
  pushQuery,
  resetState,
  saveToHistory,
  setPageMetadata,
  updateState,
} from "./state.js";

const LAYOUT_KEYS = ["preset", "reservoir", "train"]; // these determine the page's controls
const INITIAL_TIMEOUT_MS = 4000;

let retryTimer = null;
let savedView = null; // the focus and scroll positions, which a new layout would lose

function saveView() {
  const { id, dataset } = document.activeElement;
  const actionSelector = dataset?.action && `[data-action="${dataset.action}"]`;
  savedView = {
    focusSelector: id ? `#${CSS.escape(id)}` : actionSelector,
    pageScroll: scrollY,
    controlsScroll: document.querySelector(".controls")?.scrollTop,
    isMoreOpen: document.querySelector(".more")?.open,
  };
}

function restoreView() {
  const { focusSelector, pageScroll, controlsScroll, isMoreOpen } = savedView;
  const more = document.querySelector(".more");
  const controls = document.querySelector(".controls");
  if (more && isMoreOpen) more.open = true;
  if (controls) controls.scrollTop = controlsScroll ?? 0;
  if (pageScroll) scrollTo(0, pageScroll);
  if (focusSelector) document.querySelector(focusSelector)?.focus({ preventScroll: true });
}

/** Leave the current page, and return the PageRequest for the URL. */
export function beginPageLoad(timeoutMs = INITIAL_TIMEOUT_MS) {
  resetState();
  saveView();
  emit("leaving");
  applyDisplayOptions();
  // Dash does not report a lost request, so the request is repeated until the page arrives.
  clearTimeout(retryTimer);
  retryTimer = setTimeout(() => {
    showNotices([UNREACHABLE_NOTICE]);
    loadPage(increaseTimeout(timeoutMs));
  }, timeoutMs);
  return { path: location.pathname, query: getUrlQuery(), nonce: Math.random() };
}

/** Initialise the page whose PageMetadata has arrived. */
export function finishPageLoad(metadata) {
  clearTimeout(retryTimer);
  const requestedQuery = getUrlQuery();
  // Dash updates the store just before it puts the new layout in the document.
  requestAnimationFrame(() => {
    if (getUrlQuery() !== requestedQuery) return; // superseded by a later navigation
    setPageMetadata(metadata);
    // See `to_components` in dashboard/controls.py.
    for (const element of selectAll("[data-markup]")) element.innerHTML = element.dataset.markup;
    document.title = `${metadata.title} · parc-dash`;
    applyDisplayOptions();
    restoreView();
    emit("opened");
  });
}

function loadPage(timeoutMs) {
  dash_clientside.set_props("location", { data: beginPageLoad(timeoutMs) });
}

export function reloadPage() {
  if (!getPageMetadata()) return;
  saveToHistory();
  loadPage();
}

/** Open the page at `path` with `query`, keeping the theme and the projector mode. */
export function openPage(path, query) {
  saveToHistory();
  const url = formatUrl(BASE_PATH + path, { ...query, ...pickKeys(["theme", "projector"]) });
  history.pushState(null, "", url);
  scrollTo(0, 0);
  loadPage();
}

/** Load the current page with another query, keeping the display keys. */
export function openQuery(query) {
  pushQuery(query);
  loadPage();
}

/** Update the state, and load a new layout if `changes` require different controls. */
export function applyChanges(changes) {
  const needsLayout = LAYOUT_KEYS.some((key) => key in changes && changes[key] !== getValue(key));
  if (needsLayout) openQuery({ ...getUrlQuery(), ...changes });
  else updateState(changes);
}

addEventListener("popstate", () => loadPage());
