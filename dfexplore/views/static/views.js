// Linked highlighting, and a viewport for diagrams. The Explorer and the report share this.
// Everything is scoped to the element given, so several of them can live on one page.

const LINKED = "[data-link]";
const STATES = ["dfx-selected", "dfx-related", "dfx-end-of-edge"];

/** A function that gives an element's key its classes while `key` is selected. */
function relations(key, links) {
  const [, kind, name] = /^(\w+):(.*)$/s.exec(key ?? "") ?? [];
  const ends = kind === "edge" ? JSON.parse(name) : [];
  const involves = ([component, operator, kernels, tensors]) =>
    (kind === "component" && component === name) ||
    (kind === "operator" && operator === name) ||
    (kind === "kernel" && kernels.includes(Number(name))) ||
    (kind === "tensor" && tensors.includes(name)) ||
    ends.includes(component);
  const own = { kernel: "dfx-related", edge: "dfx-end-of-edge" }[kind] ?? "dfx-selected";
  const states = new Map();
  const components = new Set();
  for (const [component, operator, kernels, tensors] of (links ?? []).filter(involves)) {
    states.set(`component:${component}`, own);
    if (operator !== null) states.set(`operator:${operator}`, own);
    for (const kernel of kind === "kernel" ? [] : kernels) {
      states.set(`kernel:${kernel}`, "dfx-related");
    }
    for (const tensor of component === ends[1] ? [] : tensors) {
      states.set(`tensor:${tensor}`, own === "dfx-selected" ? own : "dfx-related");
    }
    if (kind !== "edge") components.add(component);
  }
  states.set(key, "dfx-selected");
  const touches = (edge) => JSON.parse(edge.slice(5)).some((end) => components.has(end));
  return (other) =>
    states.get(other) ??
    (components.size && other.startsWith("edge:") && touches(other) ? "dfx-related" : null);
}

/** Marks what belongs to `key` (or nothing, for null). `links` comes from `views.links(plan)`. */
export function highlight(root, key, links) {
  const stateOf = relations(key, links);
  for (const element of root.querySelectorAll(LINKED)) {
    const state = stateOf(element.dataset.link);
    for (const name of STATES) element.classList.toggle(name, name === state);
  }
}

/** Moves the focus among a tab stop's linked elements; a run with one key counts as one. */
function walk(stop, from, step) {
  const visible = (element) => element.checkVisibility?.() ?? true;
  const all = [...stop.querySelectorAll(LINKED)].filter(visible);
  const stops = all.filter((each, n) => each.dataset.link !== all[n - 1]?.dataset.link);
  const place = stops.findLastIndex((each) => all.indexOf(each) <= all.indexOf(from));
  const next = stops[Math.max(0, Math.min(stops.length - 1, place + step))];
  if (next && next.tabIndex < 0) next.setAttribute("tabindex", "-1");
  next?.focus({ preventScroll: Boolean(stop.closest(".dfx-viewport")) });
}

/** Calls `onPick(key, element, event)` for a click or a key press. Returns its remover. */
export function pick(root, onPick) {
  const listening = new AbortController();
  const on = (type, listener) => root.addEventListener(type, listener, { signal: listening.signal });
  on("click", (event) => {
    const element = event.target.closest(LINKED);
    if (element) onPick(element.dataset.link, element, event);
    else if (event.target.closest(".dfx-viewport")) onPick(null, null, event);
  });
  on("keydown", (event) => {
    const { target, key } = event;
    const stop = target.closest("[data-roving]");
    if (!stop || event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    if (key === "ArrowDown" || key === "ArrowUp") walk(stop, target, key === "ArrowUp" ? -1 : 1);
    else if (key === "Escape") onPick(null, null, event);
    else if ((key === "Enter" || key === " ") && target.matches(`${LINKED}:not(summary)`)) {
      onPick(target.dataset.link, target, event);
    } else return;
    event.preventDefault();
    event.stopPropagation();
  });
  return () => listening.abort();
}

function firstMarked(root) {
  const order = [".dfx-selected", ".dfx-end-of-edge", ".dfx-related"];
  const outsideHelpers = (state) => root.querySelector(`${state}:not(.dfx-listing > details *)`);
  // What an operator computes says more than the pointer that it needs.
  const best = (state) => outsideHelpers(`${state}:not(.dfx-parameter)`) ?? outsideHelpers(state);
  return order.map(best).find(Boolean);
}

/** Unfolds and scrolls `pane`, and never the page, to show the selection. */
export function reveal(pane) {
  const first = firstMarked(pane);
  if (!first) return;
  for (let fold = first; (fold = fold.parentElement.closest("details")); ) {
    if (pane.contains(fold)) fold.open = true;
  }
  const frame = pane.getBoundingClientRect();
  const inView = (element) => {
    const box = element.getBoundingClientRect();
    return box.height && box.top >= frame.top && box.bottom <= frame.bottom;
  };
  const isEnough = (element) => inView(element) && !element.matches(".dfx-parameter");
  if (inView(first) || [...pane.querySelectorAll(".dfx-selected")].some(isEnough)) return;
  const above = first.matches("summary") ? 4 : frame.height / 4;
  pane.scrollTop += first.getBoundingClientRect().top - frame.top - above;
}

const ZOOM = { least: 0.01, readable: 0.85, natural: 1.1, most: 4 };

/** Makes `box` show a diagram that can be panned, zoomed and searched. */
export function viewport(box) {
  let view = { x: 0, y: 0, scale: 1 };
  let moved = false; // until the user moves the picture, it is placed afresh on each change
  let query = "";
  let drag = null;
  const picture = () => box.querySelector("svg");
  const size = () => picture().viewBox.baseVal;
  box.classList.add("dfx-viewport");

  function set(next, byUser = true) {
    if (!picture()) return;
    // A corner always stays in sight, so the picture cannot be lost.
    const keep = (at, length, room) => Math.min(Math.max(at, 40 - length), room - 40);
    const x = keep(next.x, size().width * next.scale, box.clientWidth);
    const y = keep(next.y, size().height * next.scale, box.clientHeight);
    view = { x, y, scale: next.scale };
    moved = byUser;
    picture().style.transform = `translate(${Math.round(x)}px,${Math.round(y)}px) scale(${view.scale})`;
  }

  function place(least, byUser) {
    if (!picture() || !box.clientWidth) return;
    const { width, height } = size();
    const whole = Math.min(box.clientWidth / width, box.clientHeight / height, ZOOM.natural);
    // Where the whole would be too small to read, start at its top.
    const across = Math.min(Math.max(box.clientWidth / width, least), (1 + least) / 2);
    const scale = whole >= least * 0.82 ? whole : across;
    const y = Math.max(0, (box.clientHeight - height * scale) / 2);
    const spare = box.clientWidth - width * scale;
    const x = spare >= 0 ? spare / 2 : box.clientWidth / 2 - spine() * scale;
    set({ x: spare >= 0 ? x : Math.min(0, Math.max(spare, x)), y, scale }, byUser);
  }

  /** Where the first few operators are, across the picture. */
  function spine() {
    const nodes = [...picture().querySelectorAll(".dfx-node:not(.dfx-input,.dfx-constant)")];
    const middles = nodes.slice(0, 5).map((node) => node.getBBox()).map((b) => b.x + b.width / 2);
    return middles.sort((a, b) => a - b)[middles.length >> 1] ?? 0;
  }

  function zoom(factor, x = box.clientWidth / 2, y = box.clientHeight / 2) {
    const scale = Math.min(Math.max(view.scale * factor, ZOOM.least), ZOOM.most);
    const ratio = scale / view.scale;
    set({ x: x - (x - view.x) * ratio, y: y - (y - view.y) * ratio, scale });
  }

  const pan = (dx, dy) => set({ ...view, x: view.x + dx, y: view.y + dy });

  function bring(element) {
    if (!element || !box.clientWidth) return;
    const frame = box.getBoundingClientRect();
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const off = (start, end, low, high) => {
      if (end - start > high - low) return end < low || start > high ? low + 20 - start : 0;
      return start < low || end > high ? (low + high - start - end) / 2 : 0;
    };
    const dx = off(left, right, frame.left, frame.right);
    const dy = off(top, bottom, frame.top, frame.bottom);
    if (dx || dy) pan(dx, dy);
  }

  function mark() {
    const nodes = [...box.querySelectorAll("[data-search]")];
    const matches = (node) => query !== "" && node.dataset.search.toLowerCase().includes(query);
    box.classList.toggle("dfx-searching", query !== "");
    return nodes.filter((node) => node.classList.toggle("dfx-match", matches(node)));
  }

  box.addEventListener("pointerdown", (event) => {
    if (event.button === 0) drag = { x: event.clientX, y: event.clientY, from: view };
  });
  box.addEventListener("pointermove", (event) => {
    if (!drag || !event.buttons) return;
    const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
    if (!drag.started && Math.hypot(dx, dy) < 4) return;
    drag.started = true;
    box.setPointerCapture(event.pointerId);
    box.classList.add("dfx-dragging");
    set({ ...view, x: drag.from.x + dx, y: drag.from.y + dy });
  });
  box.addEventListener("lostpointercapture", () => box.classList.remove("dfx-dragging"));
  const endDrag = (event) => {
    if (drag?.started) event.stopPropagation(); // the end of a drag is no click
    drag = null;
  };
  box.addEventListener("click", endDrag, true);
  const onWheel = (event) => {
    // Until the diagram has the focus, a plain wheel scrolls the notebook past it.
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !box.matches(":focus-within, .dfx-canvas")) return;
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    const { left, top } = box.getBoundingClientRect();
    const amount = Math.max(-25, Math.min(25, event.deltaY * unit));
    if (zooms) zoom(Math.exp(-amount / 100), event.clientX - left, event.clientY - top);
    else pan(-event.deltaX * unit, -event.deltaY * unit);
  };
  box.addEventListener("wheel", onWheel, { passive: false });
  box.addEventListener("keydown", (event) => {
    const actions = {
      "+": () => zoom(1.25),
      "=": () => zoom(1.25),
      "-": () => zoom(0.8),
      0: () => place(0, true),
      ArrowLeft: () => pan(60, 0),
      ArrowRight: () => pan(-60, 0),
      ...(event.shiftKey && { ArrowUp: () => pan(0, 60), ArrowDown: () => pan(0, -60) }),
    };
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  });
  box.addEventListener("focusin", ({ target }) => {
    if (target.matches(`${LINKED}:focus-visible`)) bring(target);
  });
  new ResizeObserver(() => moved || place(ZOOM.readable, false)).observe(box);

  return {
    /** Swaps the picture. What the user looked at stays where it was, if it is still there. */
    show(html) {
      const focused = box.matches(":focus-within");
      const anchor = firstMarked(box);
      const before = anchor?.getBoundingClientRect();
      box.innerHTML = html;
      if (moved) set(view);
      else place(ZOOM.readable, false);
      const twin = anchor && box.querySelector(`[data-link="${CSS.escape(anchor.dataset.link)}"]`);
      if (moved && twin) {
        const after = twin.getBoundingClientRect();
        pan((before.left + before.right - after.left - after.right) / 2, before.top - after.top);
      }
      if (focused) picture()?.focus({ preventScroll: true });
      mark();
    },
    /** Shows the whole picture. */
    fit: () => place(0, true),
    /** Goes back to the first view, as for a picture that has nothing to do with the last. */
    reset: () => place(ZOOM.readable, false),
    zoom: (factor) => zoom(factor),
    /** Pans to the selection, if it is out of sight. */
    reveal: () => bring(box.querySelector(".dfx-node.dfx-selected") ?? firstMarked(box)),
    /** Marks the nodes that hold `text`, pans to the first, and returns their keys. */
    search(text) {
      query = text.trim().toLowerCase();
      const found = mark();
      bring(found[0]);
      return found.map((node) => node.dataset.link).filter(Boolean);
    },
  };
}
