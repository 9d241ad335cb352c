// The page's state, which is the query of its URL.
import { emit } from "./dom.js";

const DISPLAY_KEYS = ["theme", "projector", "hide", "pin"]; // these affect no result of the state
const MAX_QUERY_LENGTH = 2000; // a longer query goes in the fragment, which no server or proxy sees
const MAX_KEY_COUNT = 100;

let metadata = null; // the server's PageMetadata; null while a page is loading
let urlQuery = {};
let isDirty = false; // whether `urlQuery` has changed since it was last in the URL

function dropUndefined(query) {
  return Object.fromEntries(Object.entries(query).filter(([, value]) => value !== undefined));
}

function readLocation() {
  return parseQuery(`${location.hash.slice(1)}&${location.search.slice(1)}`);
}

export function parseQuery(text) {
  return Object.fromEntries([...new URLSearchParams(text)].slice(0, MAX_KEY_COUNT));
}

export function formatUrl(path, query) {
  const search = new URLSearchParams(dropUndefined(query)).toString();
  return path + (search && (search.length > MAX_QUERY_LENGTH ? "#" : "?") + search);
}

export function getPageMetadata() {
  return metadata;
}

export function setPageMetadata(pageMetadata) {
  metadata = pageMetadata;
}

/** Return the query without the page's defaults. Every change replaces the object. */
export function getUrlQuery() {
  return urlQuery;
}

export function getQuery() {
  return { ...metadata?.defaults, ...urlQuery };
}

export function pickKeys(keys, query = getQuery()) {
  return Object.fromEntries(keys.map((key) => [key, query[key]]));
}

/** Return the value in effect: the query's, unless the query lacks it or the server rejected it. */
export function getValue(key) {
  const isRejected = metadata?.rejected_keys.includes(key);
  return (isRejected ? undefined : getQuery()[key]) ?? metadata?.values[key];
}

/** Return whether each of `values` is in effect, compared as text or as a number. */
export function matchesState(values) {
  return Object.entries(values).every(
    ([key, value]) => getValue(key) === value || Number(getValue(key)) === Number(value),
  );
}

function serializeQuery(excludedKeys) {
  const entries = Object.entries(getQuery()).filter(([key]) => !excludedKeys.includes(key));
  return JSON.stringify(entries.sort());
}

/** Return a string that identifies the state's results: its sorted entries, as JSON. */
export function getStateKey() {
  return serializeQuery(DISPLAY_KEYS);
}

/** Return a string that identifies the state's results apart from ε. */
export function getModelKey() {
  return serializeQuery([...DISPLAY_KEYS, "eps"]);
}

/**
 * Apply `changes`, in which `undefined` removes a key, and emit `parc:changed`.
 * `isTransient` marks an intermediate value of a drag or of the playback.
 */
export function updateState(changes, { isTransient = false } = {}) {
  if (!metadata) return;
  urlQuery = dropUndefined({ ...urlQuery, ...changes });
  isDirty = true;
  const keys = Object.keys(changes);
  metadata.rejected_keys = metadata.rejected_keys.filter((key) => !keys.includes(key));
  const resultKeys = keys.filter((key) => !DISPLAY_KEYS.includes(key));
  emit("changed", { keys, resultKeys, isTransient });
}

/** Add a history entry for the state, if the user has changed it and it differs from the URL. */
export function saveToHistory() {
  if (isDirty && formatUrl("", urlQuery) !== formatUrl("", readLocation())) {
    history.pushState(null, "", formatUrl(location.pathname, urlQuery));
  }
  isDirty = false;
}

/** Replace all but the display keys with `query`, in a new history entry. */
export function pushQuery(query) {
  saveToHistory();
  urlQuery = dropUndefined({ ...query, ...pickKeys(DISPLAY_KEYS, urlQuery) });
  isDirty = true;
  saveToHistory();
}

/** Take the state from the URL. It cannot be updated until `setPageMetadata` is called. */
export function resetState() {
  metadata = null;
  urlQuery = readLocation();
  isDirty = false;
}
