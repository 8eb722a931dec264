// What looks wrong in the model, each with its fix, or the findings that were dismissed.

import { classes, get, patiently, post } from "../api.js";
import { change, classKey, forget, merge, move, relabel } from "../changes.js";
import { enlarge } from "../dialogs.js";
import { back, button, classLink, count, empty, figure, fill, h, header, icon, meter, sentence } from "../dom.js";
import { hiding, sent } from "../jobs.js";
import { toast } from "../messages.js";
import { aboutFile, cover, picture } from "../photos.js";

const STEP = 12;
const MOST_IN_A_GROUP = 8;
const LOOKS = "These classes' photos differ from the others in camera, light or background, so the model could be going by that. Add three photos of another class, taken the same way.";

const photo = (own) => h("button.like", { type: "button", "aria-label": "Enlarge", onclick: () => enlarge(own) }, picture(own.id));
const mark = (how, key) => hiding([key], () => patiently(() => post(`audit/${how}`, { keys: [key] })));
const isSent = (own) => [own.key, own.id, ...(own.ids ?? []), ...[own.label, own.suggested, ...(own.classes ?? [])].map(classKey)].some((each) => sent.has(each));

async function dismiss(key) {
  await mark("dismiss", key);
  toast("Dismissed 1 finding", { action: { label: "Undo", run: () => mark("restore", key).then(() => toast("Restored 1 finding")), key: "z" } });
}

export default function screen(root, argument) {
  const dismissed = argument === "dismissed";
  let [limit, turn, found, known] = [STEP, 0, null, null];
  const status = h(".status");
  const fix = (label, action, symbol) => !dismissed && button(label, action, { kind: ".soft", symbol });
  const card = (key, parts, agree, ...others) => {
    const actions = dismissed ? button("Restore", () => mark("restore", key), { kind: ".soft", symbol: "undo" }) : [button(agree, () => dismiss(key), { kind: ".quiet" }), others];
    return h(".card.finding", { "data-key": key }, parts, h(".actions", actions));
  };

  function suspect(own) {
    const side = (note, name) => h(".side", cover(known.get(name)), h(".titles", h("small.muted", note), h("strong.name", name)));
    const sides = h(".suspect", photo(own), h(".stack", side("Filed under", own.label), side("Looks like", own.suggested)));
    const others = [button("Another…", () => move([own.id], own.label), { kind: ".quiet" }), button("Forget", () => forget("1 photo", { photos: [own.id] }), { kind: ".quiet" })];
    return card(own.key, [sides, fix(`Move to ${own.suggested}`, () => relabel([own.id], own.suggested), "arrow")], "It is right", others);
  }

  function duplicates({ key, photos }) {
    const keep = async (own) => {
      const others = [...new Set(photos.map((each) => each.id))].filter((id) => id !== own.id);
      if (others.length) await change("forget", { photos: others, keep_copies: true }, { keys: [key, ...others] });
      if (photos.some((each) => each.id === own.id && each !== own)) await relabel([own.id], own.label); // an old model may have it twice
    };
    const one = (own) => h(".twin", photo(own), h("strong.name", own.label), aboutFile(own.id), fix("Keep only this", () => keep(own)));
    const rest = photos.length - MOST_IN_A_GROUP;
    return card(key, [h(".twins", photos.slice(0, MOST_IN_A_GROUP).map(one)), rest > 0 && h("p.muted", `and ${rest} more`)], "Keep all");
  }

  function confusion({ key, classes: pair, images }) {
    const one = (name, place) =>
      h(".twin", h("a.like", { href: classLink(name), "aria-label": name }, cover(known.get(name))), h("strong.name", name), fix("Merge into this", () => merge(known.get(pair[1 - place]), name)));
    return card(key, [h(".twins", pair.map(one)), h("p.muted", `${count(images, "photo")} mixed up`)], "They differ");
  }

  function look({ key, classes: group }) {
    const rest = group.length - MOST_IN_A_GROUP;
    const one = (name) => h("a.side", { href: classLink(name) }, cover(known.get(name)), h("strong.name", name));
    return card(key, [group.slice(0, MOST_IN_A_GROUP).map(one), rest > 0 && h("p.muted", `and ${rest} more`)], "That is expected");
  }

  function thin({ name, images }) {
    return h("a.card.option", { href: classLink(name) }, cover(known.get(name)), h(".titles", h("strong.name", name), h("small.muted", count(images, "photo"))), icon("plus"));
  }

  function section(kind, title, note, make) {
    const own = found[kind].filter((each) => !isSent(each));
    const [total, more] = [found.totals[kind] - found[kind].length + own.length, () => ((limit += 2 * STEP), render())];
    const heading = [h("h2", title, h("span.badge", figure(total))), h("p.muted", note)];
    return total > 0 && h("section.kind", { "aria-label": title }, heading, h(".findings", own.map(make)), total > own.length && h(".more", button("Show more", more)));
  }

  function draw() {
    if (!found) return;
    const sections = [
      section("suspects", "Doubtful labels", "These look more like another class than their own.", suspect),
      section("duplicates", "Duplicates", "Keeping one forgets the others. Their uploaded copies stay among the discarded photos of Review.", duplicates),
      section("confused", "Confused classes", "If two are really one thing, merge them. If not, more photos help.", confusion),
      section("looks", "A look of their own", LOOKS, look),
      section("needs_photos", "Need more photos", "These have few photos, or are often missed.", thin),
    ];
    const checking = h(".empty", h(".spinner"), h("h2", "Checking every photo"), h("p.muted", "A large model takes up to a minute. You can leave and come back."));
    const nothing = dismissed ? empty("audit", "Nothing is dismissed") : empty("audit", "All looks well", "No doubtful label, duplicate or confused class is left.");
    const link = found.dismissed > 0 && h("a.aside", { href: "#audit/dismissed" }, `${figure(found.dismissed)} dismissed`);
    const head = dismissed ? [back("audit"), header("Dismissed", "The audit leaves these out.")] : header("Audit", "What looks wrong, and a fix for each.", status, link);
    fill(root, head, sections.some(Boolean) ? sections : found.current ? nothing : checking);
  }

  async function render() {
    const own = ++turn;
    const [{ progress, ...fresh }, names] = await Promise.all([get("audit", { limit, wait: 0.3, dismissed }), classes()]);
    if (own < found?.turn) return;
    const isNews = JSON.stringify({ ...fresh, turn: found?.turn }) !== JSON.stringify(found) || !root.querySelector(".head");
    [found, known] = [{ ...fresh, turn: own }, names];
    fill(status, !found.current && [h("span", sentence(progress?.work ?? "checking")), meter(progress ? progress.done / progress.total : 0)]);
    if (isNews) draw();
  }

  return { render, draw, stamp: () => found?.current === false && Date.now() }; // it asks again until the audit is done
}
