// The bar between the diagram and the tabs, which is dragged or moved by the arrow keys.

const STEP = 32;

export function wireSplitter(root) {
  const moveTo = (splitter, x) => {
    const { left, width } = splitter.parentElement.getBoundingClientRect();
    const share = Math.max(0.2, Math.min(0.7, (x - left) / width));
    root.style.setProperty("--dfxe-split", `${share * 100}%`);
  };
  const on = (type, listener) =>
    root.addEventListener(type, (event) => event.target.matches(".dfxe-splitter") && listener(event));

  on("pointerdown", ({ target, pointerId }) => target.setPointerCapture(pointerId));
  on("pointermove", ({ target, pointerId, clientX }) => {
    if (target.hasPointerCapture(pointerId)) moveTo(target, clientX);
  });
  on("keydown", ({ target, key }) => {
    const step = { ArrowLeft: -STEP, ArrowRight: STEP }[key];
    if (step) moveTo(target, target.getBoundingClientRect().left + step);
  });
}
