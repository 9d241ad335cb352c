// Requests to the routes of dashboard/routes.py. dashboard/protocol.py defines their messages.
import { getStorage, listen } from "./dom.js";

/** The app's URL prefix, with a slash at each end. */
export const BASE_PATH = new URL("..", import.meta.url).pathname;
export const UNREACHABLE_NOTICE = "The server cannot be reached. Trying again…";
export const RETRY_DELAY_MS = 2000;
const MAX_TIMEOUT_MS = 120_000;
const MIN_POLL_MS = 100;

// The id is in storage only between unload and load. A reloaded tab therefore keeps its id and its
// jobs, whereas a duplicated tab, which inherits a copy of the storage, gets a new id.
const tabStorage = getStorage("sessionStorage");
export const TAB_ID = tabStorage?.getItem("tab") ?? Math.random().toString(36).slice(2);
tabStorage?.removeItem("tab");
addEventListener("pagehide", () => tabStorage?.setItem("tab", TAB_ID));

export class UnauthorizedError extends Error {}

/** POST `body`, and return the response's JSON, which may be `{ error }`. */
export async function post(path, body, options) {
  const response = await fetch(BASE_PATH + path, { method: "POST", body, ...options });
  if (response.status === 401) throw new UnauthorizedError();
  return response.json();
}

export function postJson(path, message, options) {
  return post(path, JSON.stringify(message), options);
}

export function sleep(delayMs) {
  return new Promise((resolve) => setTimeout(resolve, delayMs));
}

/** Return the timeout for the next attempt, by exponential backoff. */
export function increaseTimeout(timeoutMs) {
  return Math.min(2 * timeoutMs, MAX_TIMEOUT_MS);
}

/** Loads panels for a state other than the page's: the pinned state, or a lesson's experiment. */
export class PanelLoader {
  #tab;
  #onContent;
  #onReset;
  #current = null; // { queryKey, finishedNames, isBusy }

  /**
   * @param name Separates this loader's job subscriptions from those of the page.
   * @param onContent Called with a panel's name and content, whenever content arrives.
   * @param onReset Called when the query changes, before any content for the new query.
   */
  constructor(name, onContent, onReset) {
    this.#tab = `${TAB_ID} ${name}`;
    this.#onContent = onContent;
    this.#onReset = onReset;
    listen("leaving", () => {
      this.#current = null;
    });
  }

  /** Request the unfinished panels of `query`, or none if it is null. Return whether any remain. */
  poll(query, panelNames) {
    const queryKey = JSON.stringify(query);
    if (this.#current?.queryKey !== queryKey) {
      this.#current = { queryKey, finishedNames: new Set(), isBusy: false };
      this.#onReset();
    }
    const { finishedNames, isBusy } = this.#current;
    const missingNames = query ? panelNames.filter((name) => !finishedNames.has(name)) : [];
    if (missingNames.length && !isBusy) this.#request(this.#current, query, missingNames);
    return missingNames.length > 0;
  }

  async #request(load, query, panels) {
    load.isBusy = true;
    const response = await postJson("panels", { tab: this.#tab, query, panels }).catch(() => null);
    if (load !== this.#current) return;
    let delayMs = response?.panels ? 0 : RETRY_DELAY_MS;
    for (const [name, { content, pending, poll_ms }] of Object.entries(response?.panels ?? {})) {
      if (content || !pending) this.#onContent(name, content);
      if (pending) delayMs = Math.max(delayMs, poll_ms, MIN_POLL_MS);
      else load.finishedNames.add(name);
    }
    await sleep(delayMs);
    load.isBusy = false;
  }
}
