"""The manual agrees with the code, and the commands that it shows all work. tests/frameworks runs those that need PyTorch."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from conftest import BINARY, FIXTURES, MLP, OOM, ROOT, STREAMS, run
from running import model_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = ROOT / "examples"
# The files that the manual assumes its reader has made, each with the file that stands in for it.
READERS_FILES = {
    "recording.highwater": OOM,
    "main.highwater": STREAMS,
    "branch.highwater": STREAMS,
    "b2.highwater": EXAMPLES / "resnet18-b2.pt.trace.json.gz",
    "b4.highwater": EXAMPLES / "resnet18-b4.pt.trace.json.gz",
    "step.pt.trace.json": EXAMPLES / "resnet18-b2.pt.trace.json.gz",
    "step.et.json": EXAMPLES / "resnet18-b2.et.json.gz",
    "dump/step.after_optimizations.hlo.pb": FIXTURES / "xla/mlp.hlo.pb.gz",
    "exported_model/saved_model.pb": FIXTURES / "tensorflow/keras.saved_model.pb.gz",
    "a.json": FIXTURES / "highwater/tuning-version-1.json",
    "b.json": FIXTURES / "highwater/tuning-version-1.json",
    **{f"job/rank{rank}.highwater": MLP for rank in range(4)},
}
NEED_FRAMEWORKS = ("highwater record", "highwater dry-run", "highwater plan")


class ShownCommand(NamedTuple):
    arguments: list[str]
    output_lines: list[str]


def read(path):
    return path.read_text(encoding="utf-8")


def commands_shown_in(page):
    """A `sh` block has a command on each line. A `console` block has each after `$ `, followed by its output."""
    commands = []
    for language, block in re.findall(r"```(sh|console)\n(.*?)```", read(page), re.DOTALL):
        entries = block.split("$ ") if language == "console" else block.splitlines()
        for entry in entries:
            if entry.startswith("highwater ") and not entry.startswith(NEED_FRAMEWORKS):
                command, *output_lines = entry.splitlines()
                commands.append(ShownCommand(shlex.split(command, comments=True)[1:], output_lines))
    return commands


def make_readers_files():
    for name, source in READERS_FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(source, name)
    for folder in ("examples", "tests"):
        Path(folder).symlink_to(ROOT / folder)
    for name, rows in {"model.onnx": 8, "encoder.onnx": "batch_size"}.items():
        graph = f"g (float[{rows},4] x) => (float[] y) {{ y = MatMul(x, w) }}"
        onnx.save(model_of(graph, {"w": np.ones((4, 2), "f")}), name)


def expand_wildcards(arguments):
    expanded = []
    for argument in arguments:
        if "*" in argument:
            expanded.extend(str(path) for path in Path().glob(argument))
        else:
            expanded.append(argument)
    return expanded


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("page", [page for page in PAGES if commands_shown_in(page)], ids=lambda page: page.name)
def test_a_pages_commands_run_and_print_what_it_shows(page, view):
    make_readers_files()
    for command in commands_shown_in(page):
        arguments = expand_wildcards(command.arguments)
        if arguments[0] == "view" and "-o" not in arguments:
            assert view(*arguments[1:]).startswith("http://127.0.0.1:")
            continue
        result = subprocess.run([BINARY, *arguments], capture_output=True, text=True, check=False)
        # A command whose output is shown may be an example of a broken limit.
        allowed_statuses = (0, 1) if command.output_lines else (0,)
        assert result.returncode in allowed_statuses, (arguments, result.stderr)
        assert [line for line in command.output_lines if line not in result.stdout] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", read(page)):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            # GitHub leaves a heading's punctuation out of its anchor.
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_warning_is_listed_with_its_severity():
    source = read(ROOT / "core/src/recording/warning_kinds.rs")
    declarations = re.findall(r'^ +\w+ = "([^"]+)", (\w+);', source, re.MULTILINE)
    declared = {code: severity.lower() for code, severity in declarations}
    assert "cut-short" in declared

    section = read(ROOT / "docs/formats.md").split("\n## Warnings\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\| `([^`]+)` \| `(info|incomplete|unreliable)` \| \S", section, re.MULTILINE)
    assert dict(listed) == declared


def test_each_test_that_the_map_of_concepts_names_exists():
    test_files = [*ROOT.glob("*/tests/**/*.rs"), *ROOT.glob("native/*/tests/**/*.rs")]
    sources = "".join(read(path) for path in test_files)
    names = re.findall(r"`(\w+)` \|$", read(ROOT / "docs/tensorflow.md"), re.MULTILINE)
    assert len(names) > 20
    assert [name for name in names if f"fn {name}(" not in sources] == []


def test_every_command_has_an_example():
    commands = re.findall(r"^  ([a-z-]+)  ", run("--help").stdout.decode(), re.MULTILINE)
    assert len(commands) > 12
    for command in set(commands) - {"help"}:
        _, _, examples = run(command, "--help").stdout.decode().partition("Example")
        assert f"  highwater {command}" in examples


def test_bash_completes_a_flag():
    script = run("completions", "bash").stdout.decode()
    press_tab = """
        COMP_WORDS=(highwater report --max)
        COMP_CWORD=2
        _highwater highwater --max report
        echo "${COMPREPLY[@]}"
    """
    result = subprocess.run(["bash"], input=script + press_tab, capture_output=True, text=True, check=True)
    assert result.stdout == "--max-peak\n"
