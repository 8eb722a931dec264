// One photo, the model's answer, and a click to correct it.

import { asForm, classes, NONE_OF_THESE, post, Refusal, state } from "../api.js";
import { teach } from "../changes.js";
import { enlarge, pickClass } from "../dialogs.js";
import { button, byTouch, empty, fill, h, header, icon, meter, percent, sentence } from "../dom.js";
import { choose, takePhotos } from "../files.js";
import { plain, toast } from "../messages.js";
import { cover, picture, preview } from "../photos.js";
import { framed, shade, thingsCard } from "../where.js";

const VERDICTS = { sure: ["good", "Sure"], unsure: ["fair", "Not sure"], unknown: ["poor", "Unknown"] };
const REASONS = {
  unlike: "It is unlike anything that the model has learned.",
  none_of_these: "It is like the photos that were taught as none of these.",
  unfamiliar: "It does not look as this class's photos do.",
  ambiguous: "It could be another class.",
  untested: "The model has too few photos to be sure.",
};
const VIEWS = { answer: "Answer", find: "Find things", explain: "Why?" };

async function ask(file, view) {
  if (view === "find") return post("predict?keep=false&find=true", asForm([file]));
  const send = (similar) => post(`predict?keep=false&top=4&similar=${similar}&explain=${view === "explain"}`, asForm([file]));
  if (state.read_only) return send(0);
  return send(6).catch((error) => (error.status === 400 ? send(0) : Promise.reject(error))); // some models keep no features
}

async function answerCard(file, { predictions: [answer], learned: [learned] = [] }) {
  const known = state.read_only ? null : await classes();
  const [[best, ...others], [tone, verdict], isNamed] = [answer.top, VERDICTS[answer.verdict], answer.verdict !== "unknown"];
  const correct = async (label, names = "existing") => {
    card.inert = true; // one answer at a time
    await teach([{ file, label }], { move: true, names }).finally(() => (card.inert = false));
  };
  const pick = async () => {
    const label = await pickClass("What is it?");
    if (label) await correct(label, "exact");
  };
  const rival = ({ label, confidence }) => {
    const parts = [known && cover(known.get(label)), h("span.name", label), isNamed && h("span.muted", percent(confidence))];
    if (!known) return h(".option", parts);
    return fill(Object.assign(button(label, () => correct(label)), { className: "option", title: `Learn it as ${label}` }), parts);
  };
  const actions = [
    isNamed && learned?.label !== best.label && button("Right, learn it", () => correct(best.label), { kind: ".primary", symbol: "check", key: "a" }),
    isNamed ? button("Something else…", pick, { key: "m" }) : button("Name it…", pick, { kind: ".primary", symbol: "rename", key: "m" }),
    learned?.label !== NONE_OF_THESE && button("None of these", () => correct(NONE_OF_THESE), { key: "x" }),
  ];
  const rivals = isNamed ? others : answer.top;
  const card = h(
    ".card.answer.stack",
    h(".spread", h(`span.pill.${tone}`, verdict), isNamed && h("strong.share", percent(best.confidence))),
    h("h2", isNamed ? best.label : "None of its classes"),
    isNamed && meter(best.confidence, tone), // the confidence holds only for a photo of a known class
    answer.reason && h("p.muted", REASONS[answer.reason]),
    learned && h("p.muted", "It has learned this very photo, as ", h("strong", learned.label), "."),
    known && h(".actions", actions),
    rivals.length > 0 && h("div", h("h3", known ? "Wrong? Pick the right class" : "The nearest classes"), h(".options", rivals.map(rival))),
  );
  return card;
}

function similarPhotos(photos = []) {
  const tile = (each) =>
    h("button.like", { type: "button", onclick: () => enlarge(each) }, picture(each.id), h("span.name", each.label), h("small.muted", `${percent(Math.max(0, each.similarity))} alike`));
  return photos.length > 0 && h("section", h("h3", "The most similar photos that it has learned"), h(".similar", photos.map(tile)));
}

export default function screen(root) {
  let [current, view, asked] = [null, "answer", 0];
  const tab = ([name, label]) => {
    const open = () => {
      [view, current.card] = [name, null];
      render();
    };
    return Object.assign(button(label, open), { ariaPressed: String(view === name) });
  };
  const sources = () => [
    button("Choose a photo", () => choose({ multiple: false }).then(drop), { kind: current ? "" : ".primary", symbol: "photo", key: "n" }),
    button("Camera", () => takePhotos(false).then(drop), { symbol: "camera", key: "c" }),
  ];

  async function render() {
    const title = state.read_only ? state.name : "Try";
    if (!current) {
      const note = state.read_only ? "It is not kept." : "It is kept only if you teach it to the model.";
      return fill(root, header(title, "See what the model makes of a photo."), h(".dropzone", empty("try", byTouch ? "Show it a photo" : "Drop a photo here", note, sources())));
    }
    // The other views take seconds, and a box may be half drawn, so only another version renews them.
    const isShown = (version) => view !== "answer" && current.card?.isConnected && current.version === version;
    if (isShown(state.version)) return null;
    const [{ file, shown }, turn, own] = [current, ++asked, view];
    const show = (card, below, stage = shown, version = null) => {
      if (turn !== asked || (version && isShown(version))) return;
      Object.assign(current, { card, version });
      fill(root, header(title, h("span.name", file.name), sources()), h(".tabs.views", Object.entries(VIEWS).map(tab)), h(".trial", stage, card), below);
    };
    if (!current.card?.isConnected) show(h(".card.answer", h(".empty", h(".spinner"), h("p.muted", "Looking…"))));
    try {
      const [reply, frame] = await Promise.all([ask(file, own), own === "answer" ? null : framed(file)]);
      const [answer] = reply.predictions;
      if (frame && answer.heat) shade(frame, answer.heat);
      const card = answer.things ? thingsCard(file, frame, answer) : await answerCard(file, reply);
      const note = answer.heat && h("p.muted", `The bright parts speak for ${answer.top[0].label}.`);
      show(card, similarPhotos(answer.similar), frame ? h(".stage.stack", frame, note) : shown, reply.version);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const why = plain(error.message.replace(`${file.name}: `, "")).replace(/^(?=(is|has|cannot|ends) )/, "this file ");
      show(h(".card.answer", h(".empty", h(".emblem.poor", icon("warning")), h("h2", "No answer"), h("p.muted", sentence(why)))));
    }
  }

  function drop(photos) {
    if (!photos.length) return null;
    if (photos.length > 1) toast(`This is the first of ${photos.length} photos.${state.read_only ? "" : " Review takes many at once."}`);
    current = { file: photos[0].file, shown: h(".stage", preview(photos[0].file)) };
    return render();
  }

  return { render, drop };
}
