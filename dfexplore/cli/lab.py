"""`dfexplore lab`: JupyterLab on the user's copy of the course, or on a model."""

from __future__ import annotations

import argparse
import os
import re
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import dfexplore
from dfexplore.cli import models
from dfexplore.errors import Error

FIRST_LESSON = "01-tour.ipynb"
OPENING_CELLS = (0, 2)
"""The first lesson's diagram and timing plot. The cell between waits for the reader's guess."""
DEFAULT_FOLDER = "~/dfexplore-notebooks"


def add_options(parser: argparse.ArgumentParser) -> None:
    models.add_options(parser, required=False)
    parser.add_argument(
        "--dir",
        default=DEFAULT_FOLDER,
        help="the folder for your notebooks; no file there is overwritten (default: %(default)s)",
    )
    parser.add_argument("--port", type=int, help="the port to listen on")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.epilog = "Other options, written as --name=value, go to JupyterLab."
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    folder, shapes = Path(options.dir).expanduser().resolve(), dict(options.shape)
    if shapes and (options.model is None or models.is_saved_work(options.model)):
        raise Error("--shape goes with an ONNX model. Change other shapes in the Explorer.")
    if options.model is not None:
        models.open_model(options.model, shapes)  # so that a mistake shows here, in the terminal
    try:
        is_first_time = not (folder / FIRST_LESSON).exists()
        copy_course(folder)
        model = options.model and model_notebook(folder, options.model.resolve(), shapes)
    except OSError as error:
        raise Error(f"Cannot write in {folder}: {error.strerror}. Choose a --dir.") from None
    print(f"Your notebooks are in {folder}", flush=True)
    arguments = [f"--ServerApp.root_dir={folder}", *["--no-browser"] * options.no_browser]
    arguments += [f"--port={options.port}"] * (options.port is not None)
    name = model.name if model else FIRST_LESSON
    arguments.append(f"--LabApp.default_url=/lab/tree/{quote(name)}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        # Containers often have no other user.
        print("You are root, so code in the notebooks runs as root.", file=sys.stderr)
        arguments.append("--ServerApp.allow_root=True")
    _serve([*arguments, *options.jupyter], name if model or is_first_time else None)


def course() -> Path:
    """The lessons: inside the package in a wheel, and beside it in a checkout."""
    package = Path(dfexplore.__file__).parent
    return (package if (package / "notebooks").is_dir() else package.parent) / "notebooks"


def copy_course(folder: Path) -> None:
    """Copies the lessons that the folder lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in sorted(course().rglob("*")):
        name = source.relative_to(course())
        if source.is_file() and not any(part.startswith((".", "__")) for part in name.parts):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), open(folder / name, "xb") as copy:
                copy.write(source.read_bytes())


def model_notebook(folder: Path, model: Path, shapes: models.Shapes) -> Path:
    """A notebook that opens the model. One from before is reused only if nobody changed it."""
    import nbformat

    call = f"{str(model)!r}{f', shapes={shapes!r}' if shapes else ''}"
    source = f"import dfexplore as dfx\n\nexplorer = dfx.Explorer({call})\nexplorer"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    stem = re.sub(r"[^\w.-]+", "-", model.stem)[:80].strip(".-") or "model"
    for number in count(1):
        path = folder / f"{stem}{f'-{number}' * (number > 1)}.ipynb"
        with suppress(FileExistsError), open(path, "x", encoding="utf-8") as file:
            nbformat.write(notebook, file)
            return path
        if _sources(path) == [source]:
            return path
    raise AssertionError("count() does not end")


def _sources(path: Path) -> list[str]:
    import nbformat

    try:
        return [cell.source for cell in nbformat.read(path, 4).cells if cell.source.strip()]
    except (OSError, ValueError, AttributeError, nbformat.ValidationError):
        return []


def _serve(arguments: list[str], fresh: str | None) -> None:
    from jupyterlab.labapp import LabApp

    server = LabApp.initialize_server(argv=arguments)
    if fresh is not None:
        server.io_loop.run_sync(lambda: _run_ahead(server, fresh))
    server.start()


async def _run_ahead(server: Any, name: str) -> None:
    """Runs the opening of a notebook that holds no work yet, in the session that the browser joins.

    JupyterLab runs nothing on opening a notebook, but it does show a running kernel's widgets.
    """
    import nbformat
    from jupyter_core.utils import ensure_async

    contents = server.contents_manager
    stored = await ensure_async(contents.get(name))
    notebook = nbformat.from_dict(stored["content"])
    session = await server.session_manager.create_session(name, name, "notebook", "python3")
    client = server.kernel_manager.get_kernel(session["kernel"]["id"]).client()
    code = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]

    def keep(message: dict[str, Any]) -> None:
        if message["msg_type"] in ("execute_result", "display_data", "stream", "error"):
            cell.outputs.append(nbformat.v4.output_from_msg(message))

    client.start_channels()
    try:
        await client.wait_for_ready(timeout=120)
        for number, cell in enumerate((code[n] for n in OPENING_CELLS if n < len(code)), 1):
            cell.outputs, cell.execution_count = [], number
            await client.execute_interactive(cell.source, output_hook=keep)
            # Saving signs a notebook whose cells are trusted, and only then are its widgets shown.
            cell.metadata.trusted = True
    finally:
        client.stop_channels()
    await ensure_async(contents.save({"type": "notebook", "content": notebook}, name))
