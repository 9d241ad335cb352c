// The display options of the URL: `theme`, `projector` and `hide`.
import { listen, selectAll } from "./dom.js";
import { redrawPlot } from "./plots.js";
import { getUrlQuery, matchesState } from "./state.js";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function resolveTheme(theme) {
  if (theme === "light" || theme === "dark") return theme;
  return prefersDark.matches ? "dark" : "light";
}

/** Apply the display options, and mark the choice buttons that match the state as pressed. */
export function applyDisplayOptions() {
  const query = getUrlQuery();
  const theme = resolveTheme(query.theme);
  const isProjector = query.projector === "1";
  if (root.dataset.theme !== theme || root.classList.contains("projector") !== isProjector) {
    root.dataset.theme = theme;
    root.classList.toggle("projector", isProjector);
    for (const plot of selectAll(".plot")) redrawPlot(plot);
  }
  for (const button of selectAll("[data-active-when]")) {
    button.ariaPressed = matchesState(JSON.parse(button.dataset.activeWhen));
  }
  const hiddenKeys = (query.hide ?? "").split(",");
  // A lesson needs all of its controls.
  for (const control of selectAll("main:not(.lesson) .control[data-key]")) {
    control.hidden = hiddenKeys.includes(control.dataset.key);
  }
  for (const element of selectAll(".more, .buttons:has([data-action=tune])")) {
    element.hidden = hiddenKeys.includes("more");
  }
  copyDisplayOptionsToLinks();
}

/** Give every link within the app the display options of this page. */
export function copyDisplayOptionsToLinks() {
  const query = getUrlQuery();
  for (const link of selectAll("#content a[href]:not([download])")) {
    const url = new URL(link.href);
    for (const key of ["theme", "projector", "hide"]) {
      if (query[key]) url.searchParams.set(key, query[key]);
      else url.searchParams.delete(key);
    }
    if (url.origin === location.origin && link.href !== url.href) link.href = url;
  }
}

prefersDark.addEventListener("change", applyDisplayOptions);
listen("changed", ({ keys }) => {
  if (keys.some((key) => key !== "eps")) applyDisplayOptions();
});
