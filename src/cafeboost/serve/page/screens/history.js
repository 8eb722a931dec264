// The model's versions, to go back and forward among, with their tags, and the export.

import { get, request, state } from "../api.js";
import { change } from "../changes.js";
import { askName, confirmed } from "../dialogs.js";
import { button, count, figure, fill, h, header, icon, sentence } from "../dom.js";
import { toast, working } from "../messages.js";

const [STEP, MOST_LISTED] = [20, 12];
const SYMBOLS = { update: "plus", describe: "rename", relabel: "arrow", rename: "rename", merge: "merge", combine: "merge", forget: "forget" };

function difference({ was, name, added }) {
  const amount = added !== 0 && `${added > 0 ? "+" : "−"}${figure(Math.abs(added))}`;
  const tone = added > 0 || !was ? "good" : "poor";
  const title = was && name && was !== name ? `${was} → ${name}` : (name ?? was);
  const note = [!was && "new", !name && "gone", amount].filter(Boolean).join(" ");
  return h("li", h("span.name", title), note && h(`span.${tone}`, note));
}

function entry(symbol, title, details, ...actions) {
  return h("li.entry", h(".emblem", icon(symbol)), h(".titles", h("h2", title), details), h(".actions", actions));
}

async function download() {
  working("Exporting");
  const file = await request("export?zip=true", { as: "blob" }).finally(() => working());
  const link = h("a", { href: URL.createObjectURL(file), download: `${state.name}.zip` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  toast(`Exported ${link.download}`);
}

async function erase(version) {
  const note = "The model stays as it is. All other versions are deleted, tagged ones too, with all that they hold of forgotten photos.";
  if (await confirmed("Erase the history?", note, "Erase")) await change("forget", { history: true }, { version });
}

async function tag(version) {
  const name = await askName("Tag this version, to keep it for good", "", "Tag");
  if (name) await change("tag", { name, version }, { version: null });
}

async function untag(name) {
  if (await confirmed(`Remove the tag ${name}?`, "Its version can then be dropped, once it is old.", "Remove")) await change("untag", { name }, { version: null });
}

/** Each button names the version that this list was made from, so an old list can change nothing. */
function versionEntry(own, latest) {
  const goTo = (label, to, symbol, kind) => button(label, () => change("rollback", { to }, { version: latest }), { symbol, kind });
  const pill = (name) => h("button.pill.fair", { type: "button", title: "Remove this tag", onclick: () => untag(name) }, name, icon("close"));
  const title = [sentence(own.change), own.current && h("span.pill.good", "Current"), own.undone && h("span.badge", "Undone"), own.tags.map(pill)];
  const time = own.time && `${new Date(own.time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })} · `;
  const rest = own.classes?.length - MOST_LISTED;
  const classes = own.classes && h("ul.differences", own.classes.slice(0, MOST_LISTED).map(difference), rest > 0 && h("li.muted", `and ${count(rest, "more class", "more classes")}`));
  const way = own.current ? own.can_undo && goTo("Undo", own.parent, "undo") : goTo(own.undone ? "Go forward to this" : "Go back to this", own.version);
  const element = entry(SYMBOLS[own.action.split(" ")[0]] ?? "history", title, [h("p.muted", time, h("code", own.version)), classes], button("Tag…", () => tag(own.version), { kind: ".quiet" }), way);
  element.classList.toggle("current", own.current);
  element.dataset.key = own.version;
  return element;
}

function unfinishedEntry(unfinished, version) {
  if (unfinished === "running") return entry("history", "An update is running elsewhere", h("p.muted", "Another program is teaching this model. Its version will show here."));
  const note = h("p.muted", "The model is as it was. Learning the same photos again goes on from where it stopped.");
  return entry("warning", "An update was interrupted", note, button("Give it up", () => change("abandon", {}, { version })));
}

export default function screen(root) {
  let limit = STEP;
  const unfinished = () => !state.jobs.length && state.unfinished; // this server's own work shows below

  async function render() {
    const { changes, total, version } = await get("history", { limit });
    const erasing = entry("forget", "Erase the history", h("p.muted", "Other versions still hold what you have had the model forget."), button("Erase", () => erase(version)));
    fill(
      root,
      header("History", "Going back loses nothing: you can go forward again.", button("Export as ONNX", download, { symbol: "download" })),
      unfinished() && h("ul.card.entries.fair", unfinishedEntry(unfinished(), version)),
      h("ol.card.entries.versions", changes.map((each) => versionEntry(each, version)), total > limit && h("li.more", button("Show more", () => ((limit += 2 * STEP), render())))),
      total > 1 && h("ul.card.entries", erasing),
    );
  }

  return { render, stamp: unfinished };
}
