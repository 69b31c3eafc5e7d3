// anywidget takes one script, so this one links our modules without a build step.
// Python fills in SOURCES, each module after those that it imports.

const urls = new Map();
for (const [name, source] of SOURCES) {
  const linked = source.replace(/from "\.\/([\w.-]+)"/g, (_, file) => `from "${urls.get(file)}"`);
  urls.set(name, URL.createObjectURL(new Blob([linked], { type: "text/javascript" })));
}
const main = await import(urls.get("main.js"));
urls.forEach((url) => URL.revokeObjectURL(url));

export default main.default;
