// Uploading, sharing and deleting the visitor's files, and saving corrections to how they are read.
import { listen, showNotices } from "./dom.js";
import { BASE_PATH, post, postJson } from "./http.js";
import { openPage, openQuery } from "./navigation.js";
import { formatUrl, getQuery, getValue } from "./state.js";

const FAILURE_NOTICE =
  "The server could not be reached, or refused the upload. " +
  "Try again, and check that its disk is not full.";

let lastSave = Promise.resolve();
let pendingSaveCount = 0;

/** POST `body`, and pass the response to `onSuccess` or show its error. */
async function submit(path, body, onSuccess = openItem) {
  showNotices(body ? ["Sending…"] : []);
  const response = await post(path, body).catch(() => ({ error: FAILURE_NOTICE }));
  if (response.error) showNotices([response.error]);
  else onSuccess(response);
}

function serializeState() {
  return JSON.stringify({ query: getQuery() });
}

/** Open a model on the main page, and any other query on the current page. */
function openItem(query) {
  if (query.data) openPage("", { data: query.data });
  else openQuery(query);
}

/** Remove only the deleted items. Another upload stays open, and its forecast keeps running. */
function removeItems({ deleted: names }) {
  const openResultName = document.querySelector("[data-result]")?.dataset.result;
  if (names.includes(getValue("upload"))) openQuery({});
  else if (names.includes(openResultName)) openQuery(getQuery());
  else for (const name of names) document.querySelector(`[data-item="${name}"]`)?.remove();
}

function uploadFiles(files) {
  const maxBytes = Number(document.getElementById("files").dataset.limit);
  if (files.reduce((total, file) => total + file.size, 0) > maxBytes) {
    showNotices([`The limit is ${maxBytes / 2 ** 20} MB at a time.`]);
    return;
  }
  const body = new FormData();
  files.sort((first, second) => first.name.localeCompare(second.name, "en", { numeric: true }));
  for (const file of files) body.append("files", file);
  if (files.length) submit("uploads", body);
}

export function uploadExample(name) {
  submit(`uploads/example/${name}`);
}

export function createExercise() {
  submit("uploads/exercise", serializeState(), (query) => openPage("data", query));
}

export function shareItem(name) {
  submit(`uploads/${name}/share`, serializeState());
}

export function deleteItem(name) {
  if (!confirm("Delete this, and every forecast made from it?")) return;
  submit(`uploads/${name}/delete`, undefined, removeItems);
}

async function saveCorrections(name, query) {
  const request = postJson(`uploads/${name}/corrections`, { query }, { keepalive: true });
  const { error } = await request.catch(() => ({ error: "The server cannot be reached." }));
  const warning = `Your corrections are in this page's address, but are not stored. ${error}`;
  const status = document.getElementById("save-status");
  if (status) status.textContent = error ? warning : "";
  pendingSaveCount--;
}

export function isSavingCorrections() {
  return pendingSaveCount > 0;
}

// Only an edit saves the corrections: going Back or opening an older forecast must not overwrite
// them. Requests are chained, so that the last edit is stored last.
listen("changed", ({ resultKeys, isTransient }) => {
  const name = getValue("upload");
  // A shared upload has no such link.
  const link = name && document.querySelector(`a[data-upload="${CSS.escape(name)}"]`);
  if (!link || isTransient || !resultKeys.length) return;
  const query = getQuery();
  link.href = formatUrl(`${BASE_PATH}data`, query);
  pendingSaveCount++;
  lastSave = lastSave.then(() => saveCorrections(name, query));
});

document.addEventListener("change", ({ target }) => {
  if (target.type !== "file") return;
  if (target.id === "files") uploadFiles([...target.files]);
  else submit("system", target.files[0]);
  target.value = ""; // so that choosing the same file again, after editing it, fires `change`
});

for (const type of ["dragover", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!document.getElementById("files")) return;
    event.preventDefault();
    if (type === "drop") uploadFiles([...event.dataTransfer.files]);
  });
}
