// What Python may ask of the browser after an action.

export const EFFECTS = {
  download(root, name, data) {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([data]));
    link.download = name;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  },

  async copy(root, text) {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // A page that is served without HTTPS has no clipboard.
      root.querySelector("[role=status]").textContent =
        "The browser refused to copy. Select the text and copy it by hand.";
    }
  },

  focus(root, selector) {
    const field = root.querySelector(selector);
    if (!field || !root.matches(":focus-within")) return;
    field.focus({ preventScroll: true });
    field.scrollIntoView({ block: "nearest", container: "nearest" });
    field.select?.();
  },
};
