"""Drives a real JupyterLab in headless Chromium. The tests and the benchmark share this."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000
CHROMIUM_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}
IS_READY = "window.jupyterapp?.shell.currentWidget?.sessionContext?.isReady"
IMPORTS = "import numpy as np, dfexplore as dfx\nfrom dfexplore import gallery, ops"

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def jupyter_lab(home, size=(1280, 900)):
    """A `Lab` whose server keeps all its files under `home`, and listens on loopback only."""
    home = Path(home)
    for name, values in SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    (home / "notebooks").mkdir(exist_ok=True)
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "jupyter",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
        "XDG_DATA_HOME": "data",
    }
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    environment["JUPYTER_TOKEN"] = secrets.token_hex(16)
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command += ["--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    command += [f"--port={20_000 + secrets.randbelow(10_000)}"]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=home / "notebooks", env=environment, stdout=log, stderr=log
        )
    try:
        url = _address(home, server)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
            )
            context = browser.new_context(
                viewport={"width": size[0], "height": size[1]},
                permissions=["clipboard-read", "clipboard-write"],
            )
            yield Lab(context.new_page(), url, environment["JUPYTER_TOKEN"], home / "notebooks")
            browser.close()
    finally:
        server.terminate()
        server.wait(60)


def _address(home, server):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while time.monotonic() < deadline and server.poll() is None:
        for file in (home / "runtime").glob("jpserver-*.json"):
            if (text := file.read_text()).endswith("}"):
                return json.loads(text)["url"]
        time.sleep(0.2)
    raise RuntimeError(f"JupyterLab did not start:\n{(home / 'server.log').read_text()}")


class Lab:
    """One notebook, open in the browser."""

    def __init__(self, page, url, token, folder):
        self.page, self.folder = page, folder
        self.notebook = folder / "explore.ipynb"
        self.script_errors, self.outside_requests = [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: self.script_errors.append(error.stack or str(error)))
        page.route(re.compile(f"^(?!{re.escape(url)})https?:"), self._refuse)
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        cells = [nbformat.v4.new_code_cell()]
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.notebook)
        page.goto(f"{url}lab/tree/{self.notebook.name}?token={token}")
        page.wait_for_function(IS_READY)
        self.python(IMPORTS)

    def command(self, name, **arguments):
        """Runs one of JupyterLab's commands."""
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def python(self, code, result="None"):
        """Runs code in the notebook's kernel, and returns the expression `result` through JSON."""
        reply = self.page.evaluate(
            """async ([code, result]) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                const request = { code, user_expressions: { result }, store_history: false };
                return (await kernel.requestExecute(request).done).content;
            }""",
            [code, f"__import__('json').dumps({result}).encode().hex()"],
        )
        reply = reply["user_expressions"]["result"] if reply["status"] == "ok" else reply
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def value(self, expression):
        return self.python("pass", expression)

    def start(self, code):
        """Makes `code` the notebook's only cell, and runs it."""
        self.page.evaluate(
            """(code) => {
                const { content } = jupyterapp.shell.currentWidget;
                content.model.sharedModel.getCell(0).setSource(code);
                content.activeCellIndex = 0;
                content.model.cells.get(0).outputs.clear();
                content.widgets[0].inputHidden = code.includes("\\n");
            }""",
            code,
        )
        self.command("notebook:run-cell")

    def show(self, code, count=1):
        """Runs `code` as a cell, and returns the one `Screen` or the several that it displays."""
        self.start(code)
        error = self.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        expect(self.page.locator(".dfxe-frame").nth(count - 1).or_(error).first).to_be_visible()
        assert not error.count(), error.first.inner_text()
        screens = [Screen(self.page.locator(".dfxe").nth(n)) for n in range(count)]
        return screens if count > 1 else screens[0]

    def restart(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.python(IMPORTS)

    def reload(self):
        self.page.reload()
        self.page.wait_for_function(IS_READY)

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def save_widget_state(self):
        """Turns on the setting that writes widgets' state into the notebook."""
        name = "@jupyter-widgets/jupyterlab-manager:saveWidgetState"
        self.command(name)
        self.page.wait_for_function("(name) => jupyterapp.commands.isToggled(name)", arg=name)

    def saved_bytes(self):
        """The notebook's size on disk, after a save."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return self.notebook.stat().st_size

    def _refuse(self, route):
        self.outside_requests.append(route.request.url)
        route.abort()


class Screen:
    """An Explorer or a lone pane on the page. Each step waits for Python's answer."""

    def __init__(self, root):
        self.root = root
        self.find = root.locator
        self.pane = root.get_by_role("tabpanel")
        self.inspector = root.get_by_role("region", name="Selection", exact=True)
        self.status = root.get_by_role("status")
        self.diagram = root.locator("[data-subject]")
        self.clusters = self.diagram.locator(".dfx-cluster, .dfx-kernel")

    def settle(self):
        expect(self.root).to_have_attribute("aria-busy", "false")

    def finish(self):
        """Waits for the job that is running."""
        expect(self.find("progress")).to_have_count(0)
        self.settle()

    def click(self, name, role="button", within=None):
        (within or self.root).get_by_role(role, name=name, exact=True).click()
        self.settle()

    def tab(self, name, view=None):
        self.click(name, "tab")
        if view:
            self.click(view, "radio", self.pane)

    def choose(self, group, name):
        self.click(name, "radio", self.root.get_by_role("radiogroup", name=group, exact=True))

    def field(self, label):
        return self.root.get_by_label(label, exact=True)

    def fill(self, label, text):
        self.field(label).fill(text)
        self.settle()

    def pick(self, label, value):
        self.field(label).select_option(value)
        self.settle()

    def add(self, button, **fields):
        """Adds an input or an operator through its form."""
        self.click(button, within=self.pane)
        for label, text in fields.items():
            self.fill(label, text)
        self.click("Add")

    def node(self, name):
        """A component or an operator in the diagram."""
        keys = [json.dumps(f"{kind}:{name}") for kind in ("component", "operator")]
        return self.diagram.locator(", ".join(f".dfx-node[data-link={key}]" for key in keys))

    def select(self, name):
        self.click("Fit the diagram")
        self.node(name).click()
        self.settle()

    def click_edge(self, producer, consumer):
        self.click("Fit the diagram")
        key = "edge:" + json.dumps([producer, consumer], separators=(",", ":"))
        edge = self.diagram.locator(f"[data-link='{key}'] .dfx-hit").first
        x, y = edge.evaluate(
            """(path) => {
                const middle = path.getPointAtLength(path.getTotalLength() / 2);
                const { x, y } = middle.matrixTransform(path.getScreenCTM());
                return [x, y];
            }"""
        )
        self.root.page.mouse.click(x, y)
        self.settle()

    def download(self, button):
        """The bytes that a button downloads."""
        with self.root.page.expect_download() as event:
            self.click(button)
        return Path(event.value.path()).read_bytes()
