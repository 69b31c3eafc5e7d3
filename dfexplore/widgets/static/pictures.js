// Puts the numbered pictures in their places, and keeps the selection marked in them.

import { highlight, reveal, viewport } from "./views.js";

export class Pictures {
  constructor(root) {
    this.root = root;
    this.contents = new Map();
    this.placed = new WeakMap();
    this.viewports = new WeakMap();
    this.links = null;
    this.selection = null;
  }

  /** The viewport of the diagram that a control belongs to. */
  diagramOf(control) {
    return this.viewports.get(control.closest("section, .dfxe-pane").querySelector("[data-viewport]"));
  }

  /** Fills each place whose number has changed. Returns the places that it filled. */
  place(news, links) {
    const known = new Map([...this.contents, ...Object.entries(news)]);
    const places = [...this.root.querySelectorAll("[data-picture]")];
    const inUse = [links, ...places.map((place) => place.dataset.picture)];
    this.contents = new Map(inUse.map((number) => [number, known.get(number)]));
    this.links = known.get(links);
    return places.filter((place) => this.#fill(place));
  }

  /** Marks a key everywhere, and brings it into view everywhere but where it was `picked`. */
  select(key, picked, filled = []) {
    const isNew = key !== this.selection;
    this.selection = key;
    if (isNew) highlight(this.root, key, this.links);
    else filled.forEach((place) => highlight(place, key, this.links));
    // In another plan, the same kernel numbers mean other kernels.
    for (const other of this.root.querySelectorAll("[data-other-plan] [data-link^=kernel]")) {
      other.classList.remove("dfx-selected", "dfx-related");
    }
    for (const box of this.root.querySelectorAll("[data-viewport], .dfxe-scroll")) {
      const isFresh = filled.some((place) => box.contains(place));
      if (!key || box.contains(picked) || !(isNew || isFresh)) continue;
      if (this.viewports.has(box)) this.viewports.get(box).reveal();
      else if (!box.closest("form")) reveal(box);
    }
  }

  #fill(place) {
    const { picture, subject } = place.dataset;
    const before = this.placed.get(place);
    if (before?.picture === picture) return false;
    this.placed.set(place, { picture, subject });
    const html = this.contents.get(picture) ?? "";
    if ("viewport" in place.dataset) {
      if (!this.viewports.has(place)) this.viewports.set(place, viewport(place));
      this.viewports.get(place).show(html);
      if (before && before.subject !== subject) this.viewports.get(place).reset();
    } else {
      place.innerHTML = html;
    }
    return true;
  }
}
