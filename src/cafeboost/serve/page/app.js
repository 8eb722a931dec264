// Chooses the screen, and keeps it and the frame in step with the server.
//
// A screen is a function of its root element and its argument. It returns `render`, which is called at first and after
// each change to the model or to its own `stamp()`. It may return `draw`, which shows again what it has, and `drop`.

import { pause, refresh, Refusal, signOut, state, token } from "./api.js";
import { button, count, empty, figure, fill, h, icon, sentence } from "./dom.js";
import { acceptDrops } from "./files.js";
import { view } from "./jobs.js";
import { listenForKeys, showKeys } from "./keys.js";
import { failure, plain, showActivity } from "./messages.js";
import { guardClicks } from "./pointer.js";
import audit from "./screens/audit.js";
import classes from "./screens/classes.js";
import discarded from "./screens/discarded.js";
import history from "./screens/history.js";
import locked from "./screens/locked.js";
import oneClass from "./screens/one-class.js";
import review from "./screens/review.js";
import start from "./screens/start.js";
import tryOut from "./screens/try.js";

const SCREENS = { classes, try: tryOut, review, audit, history };
const SECONDS_BETWEEN_POLLS = 1;
const [nav, main] = ["nav", "main"].map((id) => document.getElementById(id));
let shown = {};

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, as in "50%"
  }
}

function route() {
  const [name, ...rest] = location.hash.slice(1).split("/");
  const argument = decoded(rest.join("/")) || undefined;
  if (state.locked) return { screen: locked };
  if (!state.version) return { screen: start };
  if (state.read_only) return { screen: tryOut };
  if (name === "classes" && argument) return { screen: oneClass, name, argument };
  if (name === "review" && argument) return { screen: discarded, name };
  return Object.hasOwn(SCREENS, name) ? { screen: SCREENS[name], name, argument } : { screen: classes, name: "classes" };
}

function render() {
  const own = Object.assign(shown, { drawn: stampOf(shown) });
  return own.render().catch((error) => {
    if (!(error instanceof Refusal)) return reportError(error);
    if (!error.status) delete own.drawn; // the next state that arrives draws it again
    if (!error.status && !own.root.querySelector(".loading")) return null;
    return fill(own.root, h(".poor", empty("warning", "This cannot be shown", sentence(plain(error.message)), button("Try again", render))));
  });
}

const stampOf = (own) => JSON.stringify([state.version, own.stamp?.()]);

function update() {
  showActivity();
  if (!state.limits && !state.locked) return;
  const wanted = route();
  showNav(wanted.name);
  if (wanted.screen !== shown.screen || wanted.argument !== shown.argument) {
    const root = h(".screen", h(".empty.loading", h(".spinner")));
    shown = { ...wanted, root, ...wanted.screen(root, wanted.argument) };
    fill(main, root);
    scrollTo(0, 0);
  }
  if (shown.drawn !== stampOf(shown)) render();
}

function showNav(current) {
  const [waiting, isSignedIn] = [state.inbox?.photos, Boolean(token()) && !state.locked];
  const key = JSON.stringify([current, state.name, state.classes, state.photos, waiting, isSignedIn]);
  document.title = state.name ? `${state.name} · cafeboost` : "cafeboost";
  nav.hidden = !current && !isSignedIn;
  if (nav.dataset.shown === key) return;
  nav.dataset.shown = key;
  const link = (name, place) =>
    h(
      "a",
      { href: `#${name}`, "aria-current": name === current && "page", "aria-keyshortcuts": place + 1 },
      icon(name),
      h("span", sentence(name)),
      name === "review" && waiting > 0 && h("span.badge", figure(waiting)),
    );
  const sizes = state.limits && `${count(state.classes, "class", "classes")} · ${count(state.photos, "photo")}`;
  const brand = h(".brand", h("img", { src: "page/logo.svg", alt: "" }), h("div", h("strong.name", state.name), h("small.muted", sizes)));
  const leave = isSignedIn && button("Sign out", signOut, { kind: ".quiet.leave", symbol: "lock" });
  fill(nav, brand, current && Object.keys(SCREENS).map(link), button("Shortcuts", showKeys, { kind: ".quiet.shortcuts", symbol: "keys", key: "?" }), leave);
}

Object.assign(view, { render, draw: () => shown.draw?.() });
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Refusal) event.preventDefault();
  failure(event.reason);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", update);
addEventListener("paste", ({ clipboardData: { files } }) => files.length && shown.drop?.([...files].map((file) => ({ file, folders: [] }))));
addEventListener("state", update);
acceptDrops(document.documentElement, () => !document.querySelector("dialog") && shown.drop);
listenForKeys();
guardClicks();

for (;;) {
  if (!document.hidden || !state.limits) await refresh();
  await pause(SECONDS_BETWEEN_POLLS);
}
