// The inbox: photos in groups, to be accepted or relabelled many at once.

import { classes, get, NONE_OF_THESE, patiently, post, state } from "../api.js";
import { accept } from "../changes.js";
import { pickClass } from "../dialogs.js";
import { button, byTouch, count, empty, figure, fill, gradually, h, header, icon, meter, percent } from "../dom.js";
import { choose } from "../files.js";
import { hiding, sent } from "../jobs.js";
import { plain, toast } from "../messages.js";
import { cover } from "../photos.js";
import { Selection } from "../selection.js";
import { upload } from "../uploads.js";
import { restore } from "./discarded.js";

const FIRST_SHOWN = 24;
const FEW = 4; // so many fit in half a row
const TABS = { All: ["new", "class", "unknown", "unsorted"], Known: ["class"], Unfamiliar: ["new", "unknown"] };
const KINDS = {
  new: ["A new class?", "alike", "plus"],
  unknown: ["Unfamiliar", "unlike any class", "search"],
  unsorted: ["Not sorted yet", "waiting for the model", "history"],
};

const idsOf = (photos) => photos.map((each) => each.id);
const photosOf = (groups) => groups.flatMap((each) => each.photos);
const placesIn = (groups) => new Map(groups.flatMap(({ kind, photos }) => photos.map((each) => [each.id, `${kind} ${each.verdict} ${each.suggested}`])));
const acceptAll = (photos) => accept(photos.map(({ id, suggested }) => ({ id, label: suggested })), { names: "existing" });

async function learnAs(ids) {
  const label = await pickClass(`Learn ${count(ids.length, "photo")} as…`);
  if (label) await accept(ids.map((id) => ({ id, label })));
}

async function discard(photos) {
  const { discarded } = await hiding(photos, () => patiently(() => post("inbox/discard", { photos, delete: false })));
  toast(`Discarded ${count(discarded, "photo")}`, { action: { label: "Undo", run: () => restore(photos), key: "z" } });
}

export default function screen(root) {
  // `arranged` are the groups as the person has come to know them. While she works, photos only leave them.
  let [inbox, known, arranged, drawn, touched, tab, turn] = [null, null, [], null, false, "All", 0];
  const [list, status, opened] = [h(".groups"), h(".status"), new Set()];
  const selection = new Selection(root, (ids) => {
    const photos = photosOf(arranged).filter((each) => selection.ids.has(each.id));
    const areKnown = photos.every((each) => each.suggested && each.verdict !== "unknown");
    return [
      areKnown && button("Accept", () => acceptAll(photos), { kind: ".primary", symbol: "check", key: "a" }),
      button("Learn as…", () => learnAs(ids), { kind: areKnown ? "" : ".primary", key: "m" }),
      button("None of these", () => accept(ids.map((id) => ({ id, label: NONE_OF_THESE }))), { key: "x" }),
      button("Discard", () => discard(ids), { symbol: "forget", key: "Delete" }),
    ];
  });
  list.onpointerdown = list.onkeydown = list.onwheel = () => (touched = true);

  async function drop(photos) {
    if (!photos.length) return;
    [touched, tab] = [false, "All"];
    const { entries, faults } = await hiding([], () => upload(photos.map((each) => each.file), false));
    const [added, learned] = [entries.filter((each) => each.new).length, entries.filter((each) => each.learned_as?.length).length];
    const twice = entries.length - faults.length - added - learned;
    const notes = [...faults, learned > 0 && `${count(learned, "photo")} had been learned already`, twice > 0 && `${count(twice, "photo")} had been added already`];
    toast(`Added ${count(added, "photo")}`, { notes: notes.filter(Boolean) });
  }

  function toggle(photos) {
    const ids = new Set(idsOf(photos));
    selection.ids = ids.isSubsetOf(selection.ids) ? selection.ids.difference(ids) : selection.ids.union(ids);
    draw();
  }

  /** A group's buttons act on all of it. A long one is folded, but never over a selected photo. */
  function section({ kind, label, photos }) {
    const isOpen = photos.slice(FIRST_SHOWN).some((each) => opened.has(each.id) || selection.ids.has(each.id));
    const badge = (each) => label && h(`span.mark${each.verdict === "sure" ? "" : ".fair"}`, percent(each.confidence));
    const tiles = (isOpen ? photos : photos.slice(0, FIRST_SHOWN)).map((each) => selection.tile(each, badge(each), !label && each.suggested && `${each.suggested}?`));
    const open = () => (photos.forEach((each) => opened.add(each.id)), draw());
    const actions = [
      button("Select", () => toggle(photos), { kind: ".quiet" }),
      kind === "class" && button(`Accept ${photos.length}`, () => acceptAll(photos), { kind: ".soft", symbol: "check" }),
      kind === "new" && button("Name it…", () => (open(), learnAs(idsOf(photos))), { kind: ".soft", symbol: "rename" }),
    ];
    const doubts = photos.filter((each) => each.verdict === "unsure").length;
    const [title, note, symbol] = KINDS[kind] ?? [label, doubts > 0 && `${doubts} unsure`];
    const titles = h(".titles", h("h2.name", title), h("p.muted", count(photos.length, "photo"), note && ` · ${note}`));
    return h(
      `section.card.group.${kind}${photos.length > FEW ? ".many" : ""}`,
      { "aria-label": title, "data-key": photos[0].id },
      h("header", symbol ? h(".thumb.plain", icon(symbol)) : cover(known.get(label)), titles, h(".actions", actions)),
      h(".grid", tiles),
      tiles.length < photos.length && h(".more", button(`Show all ${figure(photos.length)}`, open, { kind: ".quiet" })),
    );
  }

  function remaining() {
    const waiting = new Set(idsOf(photosOf(inbox.groups))).difference(sent);
    return arranged.map((group) => ({ ...group, photos: group.photos.filter((each) => waiting.has(each.id)) })).filter((each) => each.photos.length);
  }

  function showStatus() {
    const [goal, places] = [Math.min(inbox.photos, state.limits.inbox), placesIn(arranged)];
    const words = inbox.error ? `Sorting has stopped: ${plain(inbox.error)}` : inbox.sorted < goal && `Sorting: ${figure(inbox.sorted)} of ${count(goal, "photo")}`;
    const hasNews = [...placesIn(inbox.groups)].some(([id, place]) => places.get(id) !== place);
    const rearrange = () => (([arranged, touched] = [inbox.groups, false]), draw());
    fill(status, words && [h("span", words), !inbox.error && meter(inbox.sorted / goal)], hasNews && button("Show new suggestions", rearrange, { kind: ".soft" }));
  }

  function draw() {
    if (!inbox) return;
    const all = remaining();
    const under = (name) => all.filter((each) => TABS[name].includes(each.kind));
    const hasTabs = under("Known").length > 0 && under("Unfamiliar").length > 0;
    const groups = all.filter((each) => !hasTabs || TABS[tab].includes(each.kind) || each.photos.some(({ id }) => selection.ids.has(id)));
    const tabButton = (name) => Object.assign(button(`${name} ${figure(photosOf(under(name)).length)}`, () => ((tab = name), draw())), { ariaPressed: name === tab });
    const sure = photosOf(groups).filter((each) => each.verdict === "sure");
    const actions = [
      groups.length > 0 && button("Select all", () => toggle(photosOf(groups))),
      sure.length > 0 && button(`Accept all ${figure(sure.length)} sure`, () => acceptAll(sure), { kind: ".soft", symbol: "check" }),
      button("Add photos", () => choose().then(drop), { kind: ".primary", symbol: "plus", key: "n" }),
    ];
    const folder = state.inbox.folder && [", or put them in ", h("code", state.inbox.folder)];
    const nothing = h(".dropzone", empty("review", "Nothing to review", [`${byTouch ? "Add photos" : "Drop photos here"} to have them sorted`, folder, "."]));
    const faults = inbox.unusable.map((each) => h("li", h("code", each.path), " ", plain(each.error)));
    const limit = inbox.photos > state.limits.inbox && ` These are the first ${count(state.limits.inbox, "photo")}.`;
    const discarded = inbox.discarded.length > 0 && h("a.aside", { href: "#review/discarded" }, `${figure(inbox.discarded.length)} discarded`);
    selection.redraw(photosOf(groups), () =>
      fill(
        root,
        header("Review", ["The least sure come first.", limit], actions),
        h(".bar", hasTabs && h(".tabs", Object.keys(TABS).map(tabButton)), status, discarded),
        groups.length ? gradually(list, groups, section, 4, list.childElementCount) : nothing,
        faults.length > 0 && h("details.footnote", h("summary", "Some files cannot be used"), h("ul", faults)),
        h("p.footnote", "Uploaded and accepted photos are kept in ", h("code", state.uploads), "."),
        selection.bar,
      ),
    );
    drawn = JSON.stringify([all, inbox.discarded, inbox.unusable]);
    showStatus();
  }

  async function render() {
    const own = ++turn;
    const fresh = await Promise.all([get("inbox"), classes()]);
    if (own < inbox?.turn) return;
    [inbox, known] = [{ ...fresh[0], turn: own }, fresh[1]];
    const suggestions = photosOf(remaining()).filter((each) => each.suggested);
    const isInUse = touched || selection.ids.size || scrollY > 0 || document.querySelector("dialog");
    if (!suggestions.length || suggestions.some((each) => !known.has(each.suggested))) [arranged, touched] = [inbox.groups, false];
    else if (!isInUse) arranged = inbox.groups;
    if (list.isConnected && drawn === JSON.stringify([remaining(), inbox.discarded, inbox.unusable])) showStatus();
    else draw();
  }

  return { render, draw, drop, stamp: () => state.inbox.stamp };
}
