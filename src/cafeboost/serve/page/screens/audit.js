// What looks wrong in the model, each with its fix.

import { classes, get, post } from "../api.js";
import { change, merge, move, relabel } from "../changes.js";
import { enlarge } from "../dialogs.js";
import { button, classLink, count, empty, fill, h, header, icon, meter } from "../dom.js";
import { sentence } from "../messages.js";
import { cover, picture } from "../photos.js";

const STEP = 12;
const MOST_IN_A_GROUP = 8;

const photo = (own) => h("button.like", { type: "button", "aria-label": "Enlarge", onclick: () => enlarge(own) }, picture(own.id));

export default function screen(root) {
  let [limit, turn, shown] = [STEP, 0, null];
  const status = h(".status");
  const leave = (label, key) => button(label, () => post("audit/dismiss", { keys: [key] }).then(render), { kind: ".quiet" });

  function suspect(own, known) {
    const side = (note, name) => h(".side", cover(known.get(name)), h(".titles", h("small.muted", note), h("strong.name", name)));
    const fix = button(`Move to ${own.suggested}`, () => relabel([own.id], own.suggested), { kind: ".soft", symbol: "arrow" });
    const other = button("Another…", () => move([own.id], own.label), { kind: ".quiet" });
    return h(".card.finding", h(".suspect", photo(own), h(".stack", side("Filed under", own.label), side("Looks like", own.suggested))), fix, h(".actions", leave("It is right", own.key), other));
  }

  function duplicates({ key, photos }) {
    const keep = async (own) => {
      const others = [...new Set(photos.map((each) => each.id))].filter((id) => id !== own.id);
      if (others.length) await change("forget", { photos: others }, `Forgot ${count(others.length, "duplicate")}`);
      if (photos.some((each) => each.id === own.id && each !== own)) await relabel([own.id], own.label);
    };
    const one = (own) => h(".twin", photo(own), h("small.name", own.label), button("Keep only this", () => keep(own), { kind: ".soft" }));
    const rest = photos.length - MOST_IN_A_GROUP;
    return h(".card.finding", h(".twins", photos.slice(0, MOST_IN_A_GROUP).map(one)), rest > 0 && h("p.muted", `and ${rest} more`), h(".actions", leave("Keep all", key)));
  }

  function confusion({ key, classes: pair, images }, known) {
    const one = (name, place) =>
      h(".twin", h("a.like", { href: classLink(name), "aria-label": name }, cover(known.get(name))), h("small.name", { title: name }, name), button("Merge into this", () => merge(pair[1 - place], name), { kind: ".soft" }));
    return h(".card.finding", h(".twins", pair.map(one)), h(".spread", h("span.muted", `${count(images, "photo")} mixed up`), leave("They differ", key)));
  }

  function thin({ name, images }, known) {
    return h("a.card.option", { href: classLink(name) }, cover(known.get(name)), h(".titles", h("strong.name", name), h("small.muted", count(images, "photo"))), icon("plus"));
  }

  function draw(found, known) {
    const section = (kind, title, note, make) => {
      const [total, more] = [found.totals[kind], () => ((limit += 2 * STEP), render())];
      const cards = h(".findings", found[kind].map((each) => make(each, known)));
      const heading = [h("h2", title, h("span.badge", total.toLocaleString("en"))), h("p.muted", note)];
      return total > 0 && h("section.kind", { "aria-label": title }, heading, cards, total > limit && h(".more", button("Show more", more)));
    };
    const sections = [
      section("suspects", "Doubtful labels", "These look more like another class than their own.", suspect),
      section("duplicates", "Duplicates", "Keeping one forgets the others, and deletes their uploaded copies.", duplicates),
      section("confused", "Confused classes", "If two are really one thing, merge them. If not, more photos help.", confusion),
      section("needs_photos", "Need more photos", "These have few photos, or are often missed.", thin),
    ];
    const nothing = found.current
      ? empty("audit", "All looks well", "No doubtful label, duplicate or confused class was found.")
      : h(".empty", h(".spinner"), h("h2", "Checking every photo"), h("p.muted", "A large model takes up to a minute. You can leave and come back."));
    fill(root, header("Audit", "What looks wrong, and a fix for each.", status), sections.some(Boolean) ? sections : nothing);
  }

  async function render() {
    for (let own = ++turn, wait = 0.3; own === turn && root.isConnected; wait = 1) {
      const [{ progress, ...found }, known] = await Promise.all([get("audit", { limit, wait }), classes()]);
      if (own !== turn) return;
      fill(status, !found.current && [h("span", sentence(progress?.work ?? "checking")), meter(progress ? progress.done / progress.total : 0)]);
      if (shown !== (shown = JSON.stringify(found))) draw(found, known);
      if (found.current) return;
    }
  }

  return { render };
}
