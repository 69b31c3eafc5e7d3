// The Explorer in the browser. Python writes the HTML; this shows it and reports what is done.

import { pick } from "./views.js";
import { Channel } from "./channel.js";
import { wireControls } from "./controls.js";
import { EFFECTS } from "./effects.js";
import { wireKeyboard } from "./keyboard.js";
import { morph } from "./morph.js";
import { Pictures } from "./pictures.js";
import { wireSplitter } from "./splitter.js";

function render({ model, el }) {
  const root = document.createElement("div");
  root.className = "dfx dfxe";
  root.tabIndex = -1;
  // Without this, JupyterLab would take letters and arrows as commands for the notebook.
  root.dataset.lmSuppressShortcuts = "true";
  root.innerHTML = `<p class="dfxe-waiting">The Explorer is waiting for its kernel.
    If that has restarted, run this cell again; unsaved work will be offered back.</p>`;
  el.append(root);

  const pictures = new Pictures(root);
  const channel = new Channel(model, show, (busy) => root.setAttribute("aria-busy", busy));

  function show(answer, buffers, isMine) {
    const hadFocus = root.matches(":focus-within");
    morph(root, answer.html, channel.busy);
    const filled = pictures.place(answer.pictures, answer.links);
    pictures.select(channel.busy ? pictures.selection : answer.selection ?? null, null, filled);
    revealFaultyLine(root, filled);
    if (hadFocus && !root.matches(":focus-within")) root.focus({ preventScroll: true });
    if (isMine && answer.effect) EFFECTS[answer.effect](root, answer.about, buffers[0]);
  }

  function select(key, picked) {
    pictures.select(key, picked);
    channel.send("frame.select", { key });
  }

  wireControls(root, channel);
  wireKeyboard(root, channel);
  wireSplitter(root);
  wireDiagramTools(root, pictures, select);
  pick(root, (key, element, event) => {
    const isOtherPlan = element?.closest("[data-other-plan]");
    if (isOtherPlan && key.startsWith("kernel:")) return;
    select(key, element);
    const toggle = event.target.closest("[data-subject] [data-toggle]")?.dataset.toggle;
    if (toggle) channel.send("graph.toggle", { kernel: Number(toggle) });
  });
  channel.send("refresh");
  return () => channel.close();
}

/** Scrolls the editor to the line that a new compiler error points at. */
function revealFaultyLine(root, filled) {
  const mark = root.querySelector(".dfxe-gutter mark");
  if (!mark || !filled.some((place) => place.querySelector(".dfx-verdict"))) return;
  const editor = mark.closest(".dfxe-editor");
  const offset = mark.getBoundingClientRect().top - editor.getBoundingClientRect().top;
  editor.scrollTop += offset - editor.clientHeight / 2;
}

function wireDiagramTools(root, pictures, select) {
  const commands = {
    in: (button) => pictures.diagramOf(button).zoom(1.25),
    out: (button) => pictures.diagramOf(button).zoom(0.8),
    fit: (button) => pictures.diagramOf(button).fit(),
    fullscreen() {
      if (document.fullscreenElement) document.exitFullscreen();
      else root.requestFullscreen();
    },
  };
  root.addEventListener("click", ({ target }) => {
    commands[target.closest("[data-local]")?.dataset.local]?.(target);
  });
  root.addEventListener("input", ({ target }) => {
    if ("searchDiagram" in target.dataset) pictures.diagramOf(target).search(target.value);
  });
  // Enter steps through the matches.
  root.addEventListener("keydown", ({ target, key }) => {
    if (key !== "Enter" || !("searchDiagram" in target.dataset)) return;
    const found = pictures.diagramOf(target).search(target.value);
    if (found.length) select(found[(found.indexOf(pictures.selection) + 1) % found.length], null);
  });
}

export default { render };
