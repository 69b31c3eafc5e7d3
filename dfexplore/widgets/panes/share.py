"""Where the work goes: a .dfx file, Python, pictures, a report, or kernels that run alone."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers.python import PythonLexer

from dfexplore import storage
from dfexplore.errors import Error
from dfexplore.widgets.panes.pane import Effect, Pane


class Share(Pane):
    needs_plan = False
    taken: Path | None = None
    """The file that Save would have replaced without asking."""

    def context(self) -> dict[str, Any]:
        explorer = self.explorer
        return {"script": self.screen.picture(self._script, explorer.state, explorer.path)}

    def on_save(self, fields: dict[str, str], replace: bool = False) -> None:
        self.taken = None
        with self.mistakes("file"):
            if not (name := fields["file"].strip()):
                raise Error("Type a name for the file.")
            path = Path(name if name.lower().endswith(".dfx") else f"{name}.dfx").expanduser()
            if path.exists() and path.resolve() != self.explorer.path and not replace:
                self.taken = path
                raise Error(f"{path} exists. Choose another name, or replace it.")
            self.explorer.save(path)

    def on_quick_save(self) -> Effect | None:
        if self.explorer.path is not None:
            self.explorer.save(self.explorer.path)
            return None
        self.explorer.tab = "share"
        return Effect("focus", "[name=file]")

    def on_copy(self) -> Effect:
        self.explorer.say("Copied the script.", "good")
        return Effect("copy", self.explorer.to_python())

    def on_download(self, kind: str) -> Effect:
        explorer = self.explorer
        name = f"{explorer.path.stem if explorer.path else 'workload'}.{kind}"
        if kind == "dfx":
            return Effect("download", name, storage.dumps(explorer.document()))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / name
            if kind == "zip":
                exported = explorer.export(Path(folder) / "kernels")
                shutil.make_archive(str(file.with_suffix("")), "zip", exported)
            else:
                (explorer.report() if kind == "html" else explorer.diagram()).save(file)
            return Effect("download", name, file.read_bytes())

    def on_export(self, fields: dict[str, str]) -> None:
        with self.mistakes("folder"):
            if not (folder := fields["folder"].strip()):
                raise Error("Type a name for the folder.")
            self.explorer.say(f"Exported to {self.explorer.export(folder).resolve()}.", "good")

    def _script(self, *_: Any) -> str:
        script = highlight(self.explorer.to_python(), PythonLexer(), HtmlFormatter(nowrap=True))
        return f'<pre class="dfxe-script" tabindex="0" aria-label="Python script">{script}</pre>'
