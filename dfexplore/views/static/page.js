// The report's controls. It follows views.js in one module.

function startReport(page, links) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const canvas = page.querySelector(".dfx-canvas");
  const graph = viewport(canvas);
  const field = page.querySelector("input");
  let selection = null;

  function select(key, origin) {
    selection = key;
    highlight(page, key, links);
    if (!canvas.contains(origin)) graph.reveal();
    for (const pane of all("[data-pane]:not([hidden])")) if (!pane.contains(origin)) reveal(pane);
  }

  function press(kind, name) {
    for (const button of all(`[data-${kind}]`)) button.ariaPressed = button.dataset[kind] === name;
  }

  function showLevel(level) {
    press("level", level);
    graph.show(page.querySelector(`[data-diagram="${level}"]`).innerHTML);
    graph.reset();
    select(selection, null);
  }

  function showTab(name) {
    press("tab", name);
    for (const pane of all("[data-pane]")) pane.hidden = pane.dataset.pane !== name;
    select(selection, canvas);
  }

  pick(page, (key, element, event) => {
    select(key, element);
    if (key?.startsWith("edge:") && canvas.contains(element)) showTab("Decisions");
    if (event.target.closest(".dfx-sign")) showLevel("components");
  });
  page.addEventListener("click", ({ target }) => {
    const { level, tab, zoom, fit } = target.dataset;
    if (level) showLevel(level);
    if (tab) showTab(tab);
    if (zoom) graph.zoom(Number(zoom));
    if (fit !== undefined) graph.fit();
  });
  field.addEventListener("input", () => graph.search(field.value));
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    const keys = graph.search(field.value);
    if (keys.length) select(keys[(keys.indexOf(selection) + 1) % keys.length], null);
  });
  showLevel(page.querySelector('[data-level][aria-pressed="true"]').dataset.level);
  showTab("Code");
}
