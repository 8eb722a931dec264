// The form for new classes: a name each, and photos if there are any. What is in it stays until it has been learned.

import { post, Refusal, state } from "./api.js";
import { teach } from "./changes.js";
import { button, byTouch, figure, fill, h, sentence } from "./dom.js";
import { acceptDrops, choose, takePhotos } from "./files.js";
import { plain } from "./messages.js";
import { preview } from "./photos.js";

const PREVIEWS = 5;
const unsaved = new Set();
addEventListener("beforeunload", (event) => [...unsaved].some((draft) => draft.files.length) && event.preventDefault());

/** Groups photos into classes by their folders. The server does it, so that a folder means what it means to `learn`. */
async function byClass(photos) {
  if (photos.every((each) => !each.folders.length)) return new Map([["", photos.map((each) => each.file)]]);
  const files = new Map(photos.map(({ file, folders }) => [[...folders, file.name].join("/"), file]));
  const folders = Object.groupBy(photos, (each) => each.folders.join("/"));
  const names = Object.fromEntries(Object.entries(folders).map(([folder, own]) => [folder, own.map((each) => each.file.name)]));
  const { classes } = await post("layout", { folders: names });
  return new Map(Object.entries(classes).map(([name, paths]) => [name, paths.map((path) => files.get(path))]));
}

/** Returns the form's `element`, and `add` for dropped photos. `leave` is called as learning begins, and `reopen` if it fails. */
export function composer(examples, { leave, reopen }) {
  const [list, problem, remark] = [h(".drafts"), h("p.problem", { role: "alert" }), h("p.muted.remark")];
  const drafts = new Set();
  const isBlank = (draft) => !draft.name.value.trim() && !draft.files.length;
  const complain = (error) => (error instanceof Refusal ? fill(problem, sentence(plain(error.message))) : Promise.reject(error));

  function addDraft() {
    const placeholder = examples[drafts.size] ?? "Name";
    const draft = { name: h("input", { placeholder, "aria-label": "Class name", maxLength: 1000, autofocus: !drafts.size }), files: [] };
    const strip = h(".strip");
    let shown = PREVIEWS;
    const tile = (file) => h(".tile", preview(file), button(`Take out ${file.name}`, () => draft.set(draft.files.filter((each) => each !== file)), { kind: ".corner", symbol: "close", bare: true }));
    const more = () => ((shown += 24), draft.set(draft.files));
    draft.set = (files) => {
      draft.files = files;
      const words = `${byTouch ? "Add a few photos" : "Drop photos here"}${state.full_install ? ", or just give a name" : ""}`;
      const hint = h("p.muted", { onclick: () => choose().then(take) }, words);
      const rest = files.length > shown && h("button.thumb.plain", { type: "button", title: "Show more", onclick: more }, `+${files.length - shown}`);
      fill(strip, files.slice(0, shown).map(tile), rest, !files.length && hint);
    };
    const take = (photos) => add(photos, draft);
    draft.card = h(
      ".card.draft",
      h(".spread", draft.name, button("Remove this class", () => remove(draft), { kind: ".quiet", symbol: "close", bare: true })),
      strip,
      h(".actions", button("Photos", () => choose().then(take), { symbol: "photo" }), button("Camera", () => takePhotos().then(take), { symbol: "camera" })),
    );
    acceptDrops(draft.card, () => take);
    draft.set([]);
    drafts.add(draft);
    unsaved.add(draft);
    list.append(draft.card);
    return draft;
  }

  function remove(draft) {
    drafts.delete(draft);
    unsaved.delete(draft);
    draft.card.remove();
  }

  async function add(photos, target) {
    if (!photos.length || list.inert) return;
    fill(problem);
    const groups = await byClass(photos).catch((error) => complain(error) && new Map());
    for (const [name, files] of [...groups].sort(([one], [other]) => one.localeCompare(other))) {
      const same = [...drafts].find((each) => (name ? each.name.value.trim() === name : !each.files.length));
      const draft = (groups.size === 1 && target) || (same ?? [...drafts].find(isBlank) ?? addDraft());
      draft.name.value ||= name;
      draft.set([...draft.files, ...files]);
    }
    const left = photos.length - [...groups.values()].flat().length;
    fill(remark, groups.size > 0 && left > 0 && `${figure(left)} of the files ${left === 1 ? "was" : "were"} left out, as test photos or as no class's photos.`);
  }

  async function learn() {
    const filled = [...drafts].filter((each) => !isBlank(each));
    const label = (draft) => draft.name.value.trim();
    const [unnamed, worded] = [filled.find((each) => !label(each)), filled.filter((each) => !each.files.length)];
    unnamed?.name.focus();
    if (!filled.length) return fill(problem, "Give a class a name and some photos first.");
    if (unnamed) return fill(problem, "Each class needs a name.");
    if (worded.length && !state.full_install) return fill(problem, `${label(worded[0])} needs photos. This server cannot learn from a name alone.`);
    fill(problem);
    leave();
    const photos = filled.flatMap((draft) => draft.files.map((file) => ({ file, label: label(draft) })));
    list.inert = true;
    const job = await teach(photos, { descriptions: Object.fromEntries(worded.map((each) => [label(each), ""])) }).catch(complain);
    list.inert = false;
    if (!job?.result) return reopen?.();
    [...drafts].forEach(remove);
    fill(remark);
    return examples.forEach(addDraft);
  }

  examples.forEach(addDraft);
  const another = button("Another class", () => addDraft().name.focus(), { symbol: "plus" });
  const folder = button("A folder", () => choose({ folder: true }).then(add), { symbol: "folder" });
  folder.title = "One class, or a folder with a folder for each class";
  const element = h(".stack.composer", list, h("footer.actions", problem, remark, another, folder, button("Learn", learn, { kind: ".primary.last", symbol: "arrow" })));
  acceptDrops(element, () => add);
  return { element, add, isBusy: () => list.inert, isEmpty: () => [...drafts].every(isBlank) };
}
