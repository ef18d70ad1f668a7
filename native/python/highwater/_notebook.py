"""Shows a recording in a notebook: the viewer where scripts may run, and the terminal's report everywhere else."""

import html
import tempfile
from pathlib import Path, PurePath

from . import _quiet_command
from ._errors import HighwaterError
from ._magic import running_shell
from ._recording import Recording

# The notebook's file holds the recording, and the browser sends all of that file each time that it is saved.
MAX_INLINE_MIB = 5
MAX_INLINE_BYTES = MAX_INLINE_MIB * 2**20

PAGE_FILE = "viewer.html"
# A file's name may have 255 bytes, and a character takes up to four.
MAX_NAME_LENGTH = 60

HOW_TO_SEE_THE_REST = 'To explore it, call its save("run.highwater"), and then run `highwater view run.highwater`.'
TOO_LARGE = f"This recording is larger than {MAX_INLINE_MIB} MiB, so the viewer is left out.\n{HOW_TO_SEE_THE_REST}"
SCRIPTS_ARE_OFF = "To see the viewer here, open this notebook in Jupyter and trust it."

# A frame shares the notebook's history, so each click in the viewer would become a stop for the Back button.
NO_HISTORY = "<script>history.pushState = history.replaceState = () => {};</script>"

# Without `allow-same-origin`, the viewer can reach neither the notebook nor its server. An untrusted notebook and
# GitHub's preview remove the frame, and the overview is then no longer hidden.
VIEWER = """\
<style>iframe.highwater-viewer + pre {{ display: none; }}</style>\
<div><iframe class="highwater-viewer" title="Highwater" sandbox="allow-scripts allow-forms allow-downloads" \
allow="clipboard-write *" style="width: 100%; height: 720px; border: 1px solid #8884; box-sizing: border-box; \
resize: vertical" srcdoc="{page}"></iframe><pre>{overview}</pre></div>"""


def mime_bundle(recording: Recording) -> dict[str, str]:
    try:
        recording._native()
    except HighwaterError:
        # A region that has no recording says why in its `repr`.
        return {"text/plain": repr(recording)}
    with tempfile.TemporaryDirectory(prefix="highwater-notebook-") as temporary:
        folder = Path(temporary)
        files = write_files(recording, folder)
        overview = run_in(folder, "report", "--", *files).rstrip()
        if not can_show_html():
            return {"text/plain": overview}
        if sum((folder / file).stat().st_size for file in files) > MAX_INLINE_BYTES:
            return {"text/plain": f"{overview}\n\n{TOO_LARGE}"}
        run_in(folder, "view", f"--output={PAGE_FILE}", "--", *files)
        page = (folder / PAGE_FILE).read_text(encoding="utf-8")
    return {"text/plain": overview, "text/html": framed(page, overview)}


def write_files(recording: Recording, folder: Path) -> list[str]:
    """Writes a file for each rank. The overview and the viewer show the files' names, so these are kept."""
    files: list[str] = []
    for number, (name, contents) in enumerate(recording._native().packed()):
        file = PurePath(name).name[:MAX_NAME_LENGTH]
        # To the command, a dash means standard input.
        if file in ("", "-", "..", PAGE_FILE, *files):
            file = f"{number}-{file}"
        (folder / file).write_bytes(contents)
        files.append(file)
    return files


def can_show_html() -> bool:
    """IPython asks for every format even in a terminal, which shows only text."""
    shell = running_shell()
    return shell is None or "text/html" in shell.display_formatter.active_types


def run_in(folder: Path, *arguments: str) -> str:
    result = _quiet_command.run(*arguments, folder=folder)
    if result.returncode != 0:
        raise HighwaterError(result.stderr.strip().removeprefix("highwater: "))
    return result.stdout


def framed(page: str, overview: str) -> str:
    # The page's security policy forbids other scripts, but only those that come after it.
    page = page.replace("<head>", f"<head>{NO_HISTORY}", 1)
    return VIEWER.format(page=html.escape(page), overview=html.escape(f"{overview}\n\n{SCRIPTS_ARE_OFF}"))
