// Builds elements. Text only ever becomes text nodes, so no name can be taken for markup.

const ICONS = {
  classes: "M4 4h6.5v6.5H4zM13.5 4H20v6.5h-6.5zM4 13.5h6.5V20H4zM13.5 13.5H20V20h-6.5z",
  try: "M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4M12 8.5a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7",
  review: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
  audit: "M12 3l7.5 3v6c0 4-3 7.5-7.5 9-4.5-1.5-7.5-5-7.5-9V6zM9 12l2.2 2.2L15.2 10",
  history: "M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4v4.5h4.5M12 8v4.5l3 1.5",
  photo: "M4 5h16v14H4zM4 16l5-5 4.5 4.5L16 13l4 4M15.5 9h.01",
  gone: "M3 3l18 18M9 5h11v11M19 19H4V5h1M4 16l5-5 8 8",
  camera: "M3 8h4l2-3h6l2 3h4v11H3zM12 10a3.2 3.2 0 1 0 0 6.4 3.2 3.2 0 0 0 0-6.4",
  folder: "M3 5h6l2 3h10v11H3z",
  plus: "M12 5v14M5 12h14",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  back: "M14 6l-6 6 6 6",
  arrow: "M5 12h14M13 6l6 6-6 6",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5L20 20",
  rename: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  merge: "M6 4c0 7 6 5 6 11v5M18 4c0 7-6 5-6 11M9 17l3 3 3-3",
  forget: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13M10.2 11v5M13.8 11v5",
  undo: "M8 5L4 9l4 4M4 9h10a5.5 5.5 0 0 1 0 11h-3",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  enlarge: "M14 5h5v5M10 19H5v-5M19 5l-5.5 5.5M5 19l5.5-5.5",
  warning: "M12 4l9 16H3zM12 10.5v4M12 17.2h.01",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  keys: "M3 6h18v12H3zM7 10h.01M10.3 10h.01M13.7 10h.01M17 10h.01M8 14h8",
};

const present = (children) => children.flat(Infinity).filter((each) => each || each === 0);

/** `h("p.note", {title: "…"}, "text", child)`. The properties are optional, and false children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else if (value !== undefined) element[name] = value;
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

/** A button that stays disabled while its action runs. With `key`, that key presses it. */
export function button(label, action, { kind = "", symbol, key, bare } = {}) {
  const text = !bare && h("span", label);
  const element = h(`button.button${kind}${bare ? ".bare" : ""}`, { type: "button" }, symbol && icon(symbol), text);
  if (bare) element.ariaLabel = label;
  if (bare || key) element.title = key ? `${label} (${key})` : label;
  if (key) element.setAttribute("aria-keyshortcuts", key);
  element.onclick = async () => {
    if (element.ariaDisabled) return;
    element.ariaDisabled = "true"; // `disabled` would lose the focus
    try {
      await action();
    } finally {
      element.ariaDisabled = null;
    }
  };
  return element;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const figure = (number) => number.toLocaleString("en");
export const count = (number, thing, things = `${thing}s`) => `${figure(number)} ${number === 1 ? thing : things}`;
export const percent = (share) => `${share < 1 ? Math.min(99, Math.round(100 * share)) : 100}%`;
export const byTouch = matchMedia("(pointer: coarse)").matches; // then there is nothing to drop photos from
export const classLink = (name) => `#classes/${encodeURIComponent(name)}`;

export function header(title, note, ...actions) {
  return h("header.head", h(".titles", h("h1", title), note && h("p.muted", note)), h(".actions", actions));
}

export const back = (name) => h("a.back", { href: `#${name}` }, icon("back"), sentence(name));

export function empty(symbol, title, note, ...actions) {
  return h(".empty", h(".emblem", icon(symbol)), h("h2", title), note && h("p.muted", note), h(".actions", actions));
}

export function meter(share, tone = "good") {
  const bar = h(`span.${tone}`);
  bar.style.width = `${100 * share}%`;
  return h(".meter", bar);
}

/** Appends items a few at a time, as the reader comes near the end, so that a list of thousands opens at once. */
export function gradually(container, items, make, step, first = step) {
  const end = h(".end");
  const more = (number) => {
    const shown = container.childElementCount;
    container.append(...items.slice(shown, shown + number).map(make));
    observer.unobserve(end);
    if (shown + number < items.length) observer.observe(end);
  };
  const observer = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && more(step), { rootMargin: "600px" });
  fill(container);
  more(Math.max(step, first));
  return [container, end];
}
