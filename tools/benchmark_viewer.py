"""Measures the viewer in headless Chromium, against Python merely loading the same file in the same run.

The time is CPU time over all of the browser's processes, from choosing the file until the first picture is drawn.
Name only pickles that you trust: Python runs what is in them. $CHROMIUM names the browser.
"""

import argparse
import contextlib
import gzip
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from benchmark_import import BINARY, READERS, ROUNDS, usage
from playwright.sync_api import Browser, Page, sync_playwright

PICTURE = ".peak-mark, .box"
STEPS = 40


def write_graph(path: Path, nodes: int) -> None:
    """A training graph: layers of 50 nodes, each with a backward twin that reads from it."""
    names = [f"encoder/layer_{at // 50}/part_{at % 50 // 10}/op_{at % 10}" for at in range(nodes // 2)]
    forward = [(name, names[max(at - 1, 0) : at]) for at, name in enumerate(names)]
    later = [names[-1], *(f"gradients/{name}_grad" for name in reversed(names))]
    backward = [(name, [before, own]) for name, before, own in zip(later[1:], later, reversed(names), strict=False)]
    with path.open("w", encoding="utf-8") as file:
        for name, inputs in forward + backward:
            edges = "".join(f' input: "{source}"' for source in inputs)
            file.write(f'node {{ name: "{name}" op: "{["Const", "Relu", "Mul"][len(inputs)]}"{edges} }}\n')


def browser_processes() -> list[psutil.Process]:
    return [child for child in psutil.Process().children(recursive=True) if "chrom" in child.name()]


def cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:4]) for process in browser_processes())


def peak_bytes() -> int:
    lines = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in browser_processes()).splitlines()
    return max(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def drawn(page: Page) -> None:
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


@contextlib.contextmanager
def empty_viewer() -> Iterator[tuple[Browser, Page]]:
    command = [str(BINARY), "view", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=os.environ.get("CHROMIUM", shutil.which("chromium"))
                )
                page = browser.new_page(viewport={"width": 1280, "height": 720})
                page.set_default_timeout(600_000)
                page.goto(next(iter(server.stdout or [])).strip())
                page.wait_for_selector(".examples")
                # A browser is busy for a while after it starts.
                time.sleep(3)
                yield browser, page
        finally:
            server.kill()


def step_costs(page: Page) -> tuple[float, float]:
    """The median milliseconds of a step of zooming or moving: on the page's own thread, and on all of its threads."""

    def busy() -> tuple[float, float]:
        # The other threads are its worker, and those that rasterise and composite.
        renderers = [it for it in browser_processes() if "--type=renderer" in " ".join(it.cmdline())]
        tasks = (task for process in renderers for task in Path(f"/proc/{process.pid}/task").iterdir())
        spent = {int(task.name): int((task / "schedstat").read_text().split()[0]) / 1e6 for task in tasks}
        return sum(spent[process.pid] for process in renderers), sum(spent.values())

    costs = []
    for key in "".join(key * (STEPS // 4) for key in "edaq"):
        before = busy()
        page.keyboard.press(key)
        time.sleep(0.15)
        costs.append([after - earlier for after, earlier in zip(busy(), before, strict=True)])
    return statistics.median(own for own, _ in costs), statistics.median(whole for _, whole in costs)


def measure(path: Path, rounds: int) -> float:
    results = []
    for turn in range(rounds):
        with empty_viewer() as (_, page):
            before = cpu_seconds()
            page.locator("input[type=file]").set_input_files(path)
            # Waiting on a selector would spend the browser's time on polling.
            while not page.evaluate(f"document.querySelector('{PICTURE}, [role=alert]') !== null"):
                time.sleep(0.25)
            drawn(page)
            results.append((cpu_seconds() - before, peak_bytes()))
            if page.get_by_role("alert").count():
                sys.exit(page.get_by_role("alert").inner_text())
            for view in ["Memory", "Time", "Cost graph"] if turn == 0 else []:
                page.locator("nav").get_by_role("button", name=view).click()
                time.sleep(3)
                if page.locator(".surface").count():
                    own, whole = step_costs(page)
                    print(f"  a step in {view}: {own:.1f} ms on the page's thread, and {whole:.1f} ms on all")
    seconds, peak = min(results)
    print(f"  first picture: {seconds:.2f} s, with at most {peak / 1e6:.0f} MB in one process")
    return seconds


def download_bytes() -> int:
    with empty_viewer() as (_, page):
        addresses: list[str] = page.evaluate(
            "performance.getEntries().map(it => it.name).filter(it => it.startsWith('http'))"
        )
        addresses.append(page.url.split("?")[0] + "worker.js")
        return sum(len(gzip.compress(page.request.get(address).body())) for address in set(addresses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--nodes", type=int, help="also measure a training graph of this many nodes")
    parser.add_argument("--alone", action="store_true", help="leave Python out, and measure once")
    arguments = parser.parse_args()
    print(f"The download is {download_bytes() / 1e6:.2f} MB with gzip")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.nodes:
            arguments.files.append(Path(folder) / f"{arguments.nodes}-nodes.pbtxt")
            write_graph(arguments.files[-1], arguments.nodes)
        for path in arguments.files:
            print(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB")
            seconds = measure(path, 1 if arguments.alone else ROUNDS)
            if (module := READERS.get(path.suffix)) and not arguments.alone:
                theirs, _ = usage(
                    [sys.executable, "-c", f"import sys, {module}; {module}.load(open(sys.argv[1], 'rb'))", str(path)]
                )
                print(f"  {seconds / theirs:.2f} of {module}.load's {theirs:.2f} s")


if __name__ == "__main__":
    main()
