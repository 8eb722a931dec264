// The messages at the bottom of the page: what has happened, and what is going on.

import { request, state } from "./api.js";
import { button, figure, fill, h, icon, meter, percent, sentence } from "./dom.js";

const [SECONDS_SHOWN, SECONDS_TO_ACT] = [8, 20];
const DOING = { learn: "Learning", describe: "Adding classes", relabel: "Moving photos", merge: "Merging", rename: "Renaming", forget: "Forgetting", rollback: "Changing the version", combine: "Combining", rebuild: "Rebuilding" };
const FOR_A_TERMINAL = /`|\s--[a-z]|pip install|model's folder/;

/** Cuts a message of the server before the clause that needs a terminal. A name in quotes is never taken for one. */
export function plain(text) {
  const masked = text.replace(/(?<!\w)(['"]).*?\1(?!\w)/g, (name) => "x".repeat(name.length));
  const start = masked.search(FOR_A_TERMINAL);
  if (start < 0) return text;
  const before = masked.slice(0, start + 1).match(/^.*(?=[;:,.] )/)?.[0];
  return before ? text.slice(0, before.length) : text.replaceAll("`", "");
}

function remove(selector) {
  for (const each of document.querySelectorAll(`#toasts ${selector}`)) each.remove();
}

export const clearToasts = () => remove(".toast");

/** Shows a message in place of the last of its kind. A failure, or one with notes, stays until it is closed. */
export function toast(text, { failed = false, notes = [], action } = {}) {
  const act = () => (element.remove(), action.run());
  const element = h(
    `.toast${failed ? ".failed" : ""}`,
    { role: failed ? "alert" : "status" },
    icon(failed ? "warning" : "check"),
    h(".words", sentence(text), notes.length > 0 && h("ul", notes.map((note) => h("li", note)))),
    action && button(action.label, act, { kind: ".quiet", key: action.key }),
    button("Close", () => element.remove(), { kind: ".quiet", symbol: "close", bare: true }),
  );
  remove(failed ? ".failed" : ".toast:not(.failed)");
  document.getElementById("toasts").append(element);
  if (!failed && !notes.length) setTimeout(() => element.remove(), 1000 * (action ? SECONDS_TO_ACT : SECONDS_SHOWN));
  return element;
}

export const failure = (error, action) => toast(plain(error.message), { failed: true, action });

let own = null;

/** Says what the page itself is doing, or with no text that it has finished. */
export function working(text, done, total) {
  own = text ? { text, done, total } : null;
  showActivity();
}

function doing({ action, progress }) {
  if (!state.version && !progress) return "Preparing. This can take a few minutes";
  if (progress?.work.startsWith("downloading")) return "Downloading";
  return progress?.work === "reading photos" ? "Reading photos" : (DOING[action] ?? "Working");
}

export function showActivity() {
  const place = document.getElementById("activity");
  const job = !state.locked && state.jobs?.[0];
  if (state.failure) {
    return fill(place, h(".toast.failed", icon("warning"), h(".words", `${sentence(plain(state.failure.message))}. Trying again…`)));
  }
  if (!job && !own) return fill(place);
  const { text, done, total } = own ?? { text: doing(job), ...job.progress };
  const stop = () => request(`jobs/${job.id}`, { method: "DELETE" });
  const amount = total > 0 && h("span.amount", text === "Downloading" ? percent(done / total) : `${figure(done)} of ${figure(total)}`);
  const words = h(".words", h(".spread", `${text}…`, amount), total > 0 && meter(done / total));
  const key = own ? "own" : job.id;
  if (place.firstChild?.dataset.key === key) return place.querySelector(".words").replaceWith(words); // the button stays
  fill(place, h(".toast", { "data-key": key }, h(".spinner"), words, !own && button("Stop", stop, { kind: ".quiet" })));
}
