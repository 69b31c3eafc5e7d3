// Turns the attributes that Python writes into actions.
//
//   data-do="name"    on a button, a form, or a field outside forms
//   data-with="{…}"   more arguments
//   data-live="name"  on a form or a field: sent at each keystroke or drag

const PIECE_BYTES = 4 << 20; // Jupyter closes the socket on a message above 10 MiB

export function wireControls(root, channel) {
  const argumentsOf = (element) => ({
    ...JSON.parse(element.dataset.with ?? "{}"),
    ...(element.matches("form") ? { fields: fieldsOf(element) } : {}),
    ...(element.matches("input, select, textarea") ? { value: valueOf(element) } : {}),
  });

  root.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-do]");
    if (!button) return;
    event.stopImmediatePropagation(); // or the row that holds the button would be selected
    channel.send(button.dataset.do, argumentsOf(button));
  });
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    channel.send(event.target.dataset.do, argumentsOf(event.target));
  });
  root.addEventListener("change", ({ target }) => {
    if (!target.dataset.do) return;
    if (target.type === "file") upload(target, channel);
    else channel.send(target.dataset.do, argumentsOf(target));
  });
  root.addEventListener("input", ({ target }) => {
    const live = target.closest("[data-live]");
    if (live) channel.sendLatest(live.dataset.live, argumentsOf(live));
  });
}

function valueOf(field) {
  return field.type === "checkbox" ? field.checked : field.value;
}

function fieldsOf(form) {
  const named = [...form.querySelectorAll("[name]")];
  return Object.fromEntries(named.map((field) => [field.name, valueOf(field)]));
}

async function upload(input, channel) {
  const [file] = input.files;
  const action = input.dataset.do;
  if (!file) return;
  let offset = 0;
  do {
    const piece = await file.slice(offset, offset + PIECE_BYTES).arrayBuffer();
    channel.send(action, { name: file.name, offset, size: file.size }, [piece]);
    offset += PIECE_BYTES;
  } while (offset < file.size);
  input.value = "";
}
