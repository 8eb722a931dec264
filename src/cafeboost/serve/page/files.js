// Gets photos from a person: chosen, dropped, or taken with a camera. Each comes as `{file, folders}`.

import { ask, dialog } from "./dialogs.js";
import { button, count, fill, h } from "./dom.js";
import { toast } from "./messages.js";
import { preview } from "./photos.js";

const LITTER = /^(\..*|__macosx|@eadir|thumbs\.db|desktop\.ini)$/i;
const isWanted = ({ file, folders }) => ![...folders.slice(1), file.name].some((name) => LITTER.test(name));

export function choose({ folder = false, multiple = true, capture } = {}) {
  return new Promise((resolve) => {
    const input = h("input", { type: "file", accept: folder ? "" : "image/*,.heic,.heif", multiple, webkitdirectory: folder, hidden: true });
    if (capture) input.setAttribute("capture", capture);
    const located = (file) => ({ file, folders: file.webkitRelativePath.split("/").slice(0, -1) });
    input.onchange = input.oncancel = () => {
      resolve([...input.files].map(located).filter(isWanted));
      input.remove();
    };
    document.body.append(input); // iOS may drop one that is not in the document
    input.click();
  });
}

async function dropped(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.length) return [...transfer.files].map((file) => ({ file, folders: [] }));
  return (await Promise.all(entries.map((entry) => below(entry, [])))).flat().filter(isWanted);
}

async function below(entry, folders) {
  if (entry.isFile) return [{ file: await new Promise((...ends) => entry.file(...ends)), folders }];
  const [reader, found] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) found.push(...batch);
  return (await Promise.all(found.map((each) => below(each, [...folders, entry.name])))).flat();
}

export async function takePhotos(multiple = true) {
  // Browsers give a live camera only to localhost and HTTPS. A phone's own camera app works anywhere.
  if (!navigator.mediaDevices) return choose({ multiple: false, capture: "environment" });
  const wish = { video: { facingMode: "environment", width: { ideal: 1280 } } };
  const stream = await navigator.mediaDevices.getUserMedia(wish).catch(() => null);
  if (!stream) {
    toast("No camera was found, or the browser may not use it", { failed: true });
    return [];
  }
  const [taken, strip] = [[], h(".strip")];
  const isUsed = await dialog("Camera", (finish) => {
    const video = h("video", { srcObject: stream, autoplay: true, muted: true, playsInline: true });
    const done = button("Done", () => finish(true));
    const shoot = async () => {
      if (!video.videoWidth) await new Promise((resolve) => (video.onloadeddata = resolve));
      const canvas = h("canvas", { width: video.videoWidth, height: video.videoHeight });
      canvas.getContext("2d").drawImage(video, 0, 0);
      const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
      taken.push({ file: new File([blob], `camera-${taken.length + 1}.jpg`), folders: [] });
      if (!multiple) return finish(true);
      strip.prepend(preview(taken.at(-1).file));
      fill(done, `Use ${count(taken.length, "photo")}`);
    };
    const shutter = Object.assign(button("Take photo", shoot, { kind: ".primary", symbol: "camera" }), { autofocus: true });
    return [video, strip, h("footer.actions", multiple && done, shutter)];
  }, ".large");
  for (const track of stream.getTracks()) track.stop();
  if (isUsed || !taken.length) return taken;
  const answer = await ask(`Use the ${count(taken.length, "photo")} that you took?`, "They are not kept anywhere else.", { no: "Throw away", yes: "Use" });
  return answer === "yes" ? taken : [];
}

/** Lets photos be dropped on an element. `receiver()` gives the function that takes them, if any does just now. */
export function acceptDrops(element, receiver) {
  const mark = (on) => element.classList.toggle("dropping", on);
  element.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files") || event.defaultPrevented) return mark(false);
    event.preventDefault(); // or the browser would leave the page for the file
    mark(Boolean(receiver()));
  });
  element.addEventListener("dragleave", () => mark(false));
  element.addEventListener("drop", async (event) => {
    mark(false);
    if (!event.dataTransfer.types.includes("Files") || event.defaultPrevented) return;
    event.preventDefault();
    const photos = await dropped(event.dataTransfer);
    if (photos.length) receiver()?.(photos);
  });
}
