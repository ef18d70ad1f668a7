"""Compiles the GPU kernels with NVRTC, which needs no GPU, and refreshes the PTX that the binary embeds.

Run it in an environment with tests/requirements.txt. With --check it changes nothing, and fails if the PTX is stale.
"""

import argparse
import ctypes
import gzip
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "native/src/exec/gpu/kernels.cu"
EMBEDDED = ROOT / "native/assets/kernels.ptx.gz"
# Every later card and every driver from CUDA 12.0 on can compile this for itself.
PORTABLE = "compute_60"
CARDS = ["sm_70", "sm_80", "sm_90"]


def load_nvrtc() -> ctypes.CDLL:
    folder = Path(sysconfig.get_path("purelib")) / "nvidia/cuda_nvrtc/lib"
    # NVRTC opens its built-ins by name, so they must be loaded already.
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def compile_for(nvrtc: ctypes.CDLL, architecture: str, product: str) -> bytes:
    """Gives the product, which is PTX or CUBIN. A warning is an error."""
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw.rstrip(b"\0")

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), SOURCE.name.encode(), 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(f"-arch={architecture}".encode()))
    log, compiled = fetch("ProgramLog"), fetch(product)
    if status or log.strip() or not compiled:
        sys.exit(f"{SOURCE.name} does not compile cleanly for {architecture} (status {status}):\n{log.decode()}")
    return compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    nvrtc = load_nvrtc()
    for card in CARDS:
        compile_for(nvrtc, card, "CUBIN")
    ptx = compile_for(nvrtc, PORTABLE, "PTX")
    if not is_check:
        EMBEDDED.write_bytes(gzip.compress(ptx, mtime=0))
    elif gzip.decompress(EMBEDDED.read_bytes()) != ptx:
        sys.exit(f"{EMBEDDED.relative_to(ROOT)} is stale. Run {Path(__file__).name} with the tests' Python.")


if __name__ == "__main__":
    main()
