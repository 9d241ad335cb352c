// A lesson's quiz, and the list of the lessons that this browser has completed.
import { getStorage, listen, selectAll } from "./dom.js";
import { PanelLoader } from "./http.js";
import { getPageMetadata, getValue, matchesState } from "./state.js";

const STORAGE_KEY = "lessons done";

const storage = getStorage("localStorage");
// The grade is computed for the lesson's experiment, so moving a slider afterwards leaves it valid.
const loader = new PanelLoader("quiz", (_, content) => showGrade(content), clearGrade);

function readCompletedLessons() {
  return JSON.parse(storage?.getItem(STORAGE_KEY) ?? "[]");
}

function markCompletedLessons() {
  const completedLessons = readCompletedLessons();
  for (const element of selectAll("[data-lesson]")) {
    element.classList.toggle("done", completedLessons.includes(element.dataset.lesson));
  }
}

function getQuestion() {
  return document.querySelector(".question");
}

function findSelectedAnswer() {
  const guess = getValue("guess");
  return selectAll("[data-action=guess]").find(({ dataset }) => dataset.guess === guess);
}

/** Return the URL keys and values that the lesson's question is about. */
export function getExperiment() {
  return JSON.parse(getQuestion().dataset.experiment);
}

function showGrade(content) {
  const feedback = document.getElementById("quiz");
  feedback.textContent = content?.text ?? "";
  getQuestion().dataset.grade = content?.tone ?? "";
  const completedLessons = new Set([...readCompletedLessons(), getValue("lesson")]);
  storage?.setItem(STORAGE_KEY, JSON.stringify([...completedLessons]));
  markCompletedLessons();
  if (document.activeElement === findSelectedAnswer()) {
    feedback.scrollIntoView({ behavior: "smooth", block: "center" });
  }
}

function clearGrade() {
  if (!getQuestion()) return;
  const selectedAnswer = findSelectedAnswer();
  delete getQuestion().dataset.grade;
  document.getElementById("quiz").textContent = selectedAnswer ? "Computing…" : "";
  for (const button of selectAll("[data-action=guess]")) {
    button.ariaPressed = button === selectedAnswer;
  }
}

/** Load the grade of the selected answer, if there is one. Return whether it is pending. */
export function updateQuiz() {
  const isAnswered = Boolean(findSelectedAnswer());
  document.documentElement.classList.toggle("guessed", isAnswered);
  if (!isAnswered) return loader.poll(null, []);
  const experiment = getExperiment();
  // The explanation describes the experiment's plots, so it is hidden for any other state.
  getQuestion().classList.toggle("moved", !matchesState(experiment));
  const query = { ...getPageMetadata().defaults, ...experiment, guess: getValue("guess") };
  return loader.poll(query, ["quiz"]);
}

listen("opened", markCompletedLessons);
