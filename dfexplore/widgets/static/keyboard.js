// Shortcuts, and the arrow keys in rows of tabs and radio buttons.

const ARROWS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

export function wireKeyboard(root, channel) {
  root.addEventListener("keydown", (event) => {
    const act = actionFor(event, root, channel);
    if (!act) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  });
}

function actionFor(event, root, channel) {
  const { target, key } = event;
  const isTyping = target.matches("textarea, [type=text], [type=search]:not(:placeholder-shown)");
  const send = (action, args) => () => channel.send(action, args);
  if (event.ctrlKey || event.metaKey) {
    const letter = key.toLowerCase();
    if (letter === "z" && !isTyping) return send(event.shiftKey ? "frame.redo" : "frame.undo");
    if (letter === "y" && !isTyping) return send("frame.redo");
    if (letter === "s") return send("share.quick_save");
    if (key === "Enter") return target.form ? () => target.form.requestSubmit() : send("run.start");
    return null;
  }
  if (key in ARROWS && target.matches("[role=tab], [role=radio]")) {
    const row = [...target.parentElement.children];
    const next = row[Math.max(0, Math.min(row.length - 1, row.indexOf(target) + ARROWS[key]))];
    return () => {
      next.focus();
      next.click();
    };
  }
  // A notebook swallows the Enter that would submit a form.
  if (key === "Enter" && target.matches("form :is(input, select)")) {
    return () => target.form.requestSubmit();
  }
  if (key === "Escape" && target.closest("[data-escape]")) {
    return send(target.closest("[data-escape]").dataset.escape);
  }
  if (target.matches("textarea, input, select")) return null;
  const press = (selector) => {
    const button = root.querySelector(selector);
    return button && (() => button.click());
  };
  if (key === "Escape") return press(".dfxe-actions > .dfxe-tool");
  if (key === "Delete") return press('.dfxe-inspector [data-do="build.delete"]');
  if (key === "/") return () => root.querySelector("[data-search-diagram]")?.focus();
  return null;
}
