"""The commands that the manual shows all work. tests/frameworks runs those of `record`."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BINARY, FIXTURES, MLP, OOM, ROOT, STREAMS, run
from running import model_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = ROOT / "examples"
# What the reader is taken to have made.
THEIR_FILES = {
    "recording.highwater": OOM,
    "main.highwater": STREAMS,
    "branch.highwater": STREAMS,
    "b2.highwater": EXAMPLES / "resnet18-b2.pt.trace.json.gz",
    "b4.highwater": EXAMPLES / "resnet18-b4.pt.trace.json.gz",
    "step.pt.trace.json": EXAMPLES / "resnet18-b2.pt.trace.json.gz",
    "step.et.json": EXAMPLES / "resnet18-b2.et.json.gz",
    "dump/step.after_optimizations.hlo.pb": FIXTURES / "xla/mlp.hlo.pb.gz",
    "a.json": FIXTURES / "highwater/tuning-version-1.json",
    "b.json": FIXTURES / "highwater/tuning-version-1.json",
    **{f"job/rank{rank}.highwater": MLP for rank in range(4)},
}


def shown(page):
    """Each command, with the lines of output that follow it."""
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        for entry in block.split("$ ") if kind == "console" else block.splitlines():
            command, *output = entry.splitlines() or [""]
            if command.startswith("highwater ") and not command.startswith("highwater record"):
                yield shlex.split(command, comments=True)[1:], output


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("page", [page for page in PAGES if any(shown(page))], ids=lambda page: page.name)
def test_a_pages_commands_run_and_print_what_it_shows(page, view):
    for name, source in THEIR_FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(source, name)
    for folder in ("examples", "tests"):
        Path(folder).symlink_to(ROOT / folder)
    for name, rows in {"model.onnx": 8, "encoder.onnx": "batch_size"}.items():
        graph = f"g (float[{rows},4] x) => (float[] y) {{ y = MatMul(x, w) }}"
        onnx.save(model_of(graph, {"w": np.ones((4, 2), "f")}), name)
    for words, output in shown(page):
        words = [str(path) for word in words for path in (Path().glob(word) if "*" in word else [word])]
        if words[0] == "view" and "-o" not in words:
            assert view(*words[1:]).startswith("http://127.0.0.1:")
            continue
        done = subprocess.run([BINARY, *words], capture_output=True, text=True, check=False)
        # One that shows its output may show a limit being broken.
        assert done.returncode <= bool(output), (words, done.stderr)
        assert [line for line in output if line not in done.stdout] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_each_test_that_the_map_of_concepts_names_exists():
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("*/tests/**/*.rs"))
    names = re.findall(r"`(\w+)` \|$", (ROOT / "docs/tensorflow.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert len(names) > 20 and [name for name in names if f"fn {name}(" not in sources] == []


def test_every_command_has_an_example_and_is_completed():
    commands = re.findall(r"^  ([a-z]+)  ", run("--help").stdout.decode(), re.MULTILINE)
    assert len(commands) > 12
    for command in set(commands) - {"help"}:
        assert f"  highwater {command}" in run(command, "--help").stdout.decode().partition("Example")[2]
    script = run("completions", "bash").stdout.decode()
    ask = 'COMP_WORDS=(highwater report --max); COMP_CWORD=2; _highwater highwater --max report; echo "${COMPREPLY[@]}"'
    assert (
        subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True, check=True).stdout
        == "--max-peak\n"
    )
