"""What the authoring suite takes into the guest: llama.cpp's server and a small model."""

import re
import shutil
import sys
from pathlib import Path

from rig import prepare
from stillmade_vm import cache, process

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
CONVERTER = Path(__file__).with_name("to_gguf.py")
# These builds use no AVX, so prompts are several times slower without MKL.
PACKAGES = ["llama.cpp=9222=cpu_mkl_*", "mkl=2026.1.0"]
# MKL loads these at the first long prompt, so ldd misses them. "def" suits every x86-64 processor,
# and MKL prefers the faster "avx2" where that works.
MKL_PARTS = ["avx2", "core", "def", "gnu_thread", "intel_lp64", "vml_def"]


def gather() -> Path:
    """Returns a folder that runs from anywhere, with bin/llama-server and model.gguf."""

    def build(folder):
        # Over a gigabyte, which is too much for a /tmp in memory.
        with process.temporary_folder(cache.root()) as scratch:
            add_server(folder, scratch)
            add_model(folder, scratch)

    inputs = [Path(__file__), CONVERTER, REQUIREMENTS]
    return cache.entry("llama", inputs, "fetching llama.cpp and a model", build)


def add_server(folder, scratch):
    if not shutil.which("micromamba"):
        sys.exit("tests: micromamba is not on PATH, and is needed to install llama.cpp")
    prefix = scratch / "prefix"
    prepare(
        *("micromamba", "create", "--yes", "--quiet", "--root-prefix", scratch / "mamba"),
        *("--prefix", prefix, "--override-channels", "--channel", "conda-forge", *PACKAGES),
    )
    server = prefix / "bin/llama-server"
    linked = re.findall(r"(\S+) => ", process.run("ldd", server))
    # The rest is glibc, which must be the guest's own.
    libraries = [name for name in linked if (prefix / "lib" / name).exists()]
    libraries += [f"libmkl_{part}.so.3" for part in MKL_PARTS]
    # The server looks for its libraries in ../lib.
    for name in ["bin/llama-server", *(f"lib/{library}" for library in libraries)]:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(prefix / name, folder / name)


def add_model(folder, scratch):
    packages = scratch / "python"
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", packages)
    prepare(*pip, "--requirement", REQUIREMENTS)
    python = ("env", f"PYTHONPATH={packages}", sys.executable)
    prepare(*python, CONVERTER, scratch / "downloads", folder / "model.gguf")
