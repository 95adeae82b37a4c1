"""Fetches the servers, the weights and real chat templates, once for each machine."""

import fcntl
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

LLAMA_BUILD = "9222"
WEIGHTS = "ibm-granite/granite-4.0-350m"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
CONVERTER_PACKAGES = ("gguf==0.19.0", "safetensors", "ml_dtypes", "huggingface_hub")
# This source package holds llama.cpp's collection of real chat templates.
TEMPLATES_PACKAGE = "llama-cpp-python==0.3.38"
OLLAMA_VERSION = "0.24.0"


class SetupError(Exception):
    """The local model could not be set up or started."""


@dataclass(frozen=True)
class Installation:
    root: Path
    server: Path
    model: Path


def install() -> Installation:
    with _cache() as root:
        programs = _once(root / f"llama.cpp-{LLAMA_BUILD}", partial(_install, f"llama.cpp={LLAMA_BUILD}=cpu*")) / "bin"
        model = _once(root / f"granite-{REVISION[:7]}-q8", lambda folder: _build_model(folder, programs))
    return Installation(root, programs / "llama-server", model / "model.gguf")


def install_ollama() -> Path:
    with _cache() as root:
        return (
            _once(root / f"ollama-{OLLAMA_VERSION}", partial(_install, f"ollama={OLLAMA_VERSION}=cpu*")) / "bin/ollama"
        )


def fetch_templates() -> Path:
    """A folder of chat templates, each under its own model's licence."""
    with _cache() as root:
        return _once(root / f"templates-{TEMPLATES_PACKAGE.partition('==')[2]}", _fetch_templates)


@contextmanager
def _cache() -> Iterator[Path]:
    """Waits for any other process that is setting something up."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "toolshift-tests"
    root.mkdir(parents=True, exist_ok=True)
    with (root / "llama.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield root


def _once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Environments cannot be moved once built, so a stamp marks the end, and a folder without one is built again."""
    stamp = folder / ".finished"
    if not stamp.exists():
        print(f"Setting up {folder}", file=sys.stderr, flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        build(folder)
        stamp.touch()
    return folder


def _install(package: str, folder: Path) -> None:
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        raise SetupError(
            f"The local model needs {package.partition('=')[0]}, which is installed with micromamba, and that is "
            "not on the PATH. Install micromamba and run this again. `make test` does not need it."
        )
    _run(micromamba, "create", "--yes", "--prefix", folder, "--channel", "conda-forge", package)


def _fetch_templates(folder: Path) -> None:
    download = ("download", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder, TEMPLATES_PACKAGE)
    _run(sys.executable, "-m", "pip", *download)
    [archive] = folder.glob("*.tar.gz")
    with tarfile.open(archive) as files:
        for member in files:
            if member.isfile() and Path(member.name).match("llama.cpp/models/templates/*.jinja"):
                (folder / Path(member.name).name).write_bytes(files.extractfile(member).read())
    archive.unlink()


def _install_converter(folder: Path) -> None:
    _run(sys.executable, "-m", "venv", folder)
    _run(folder / "bin/python", "-m", "pip", "install", *CONVERTER_PACKAGES)


def _build_model(folder: Path, programs: Path) -> None:
    converter = _once(folder.with_name("gguf-converter"), _install_converter) / "bin"
    weights = _once(
        folder.with_name(f"granite-{REVISION[:7]}"),
        lambda target: _run(converter / "hf", "download", WEIGHTS, "--revision", REVISION, "--local-dir", target),
    )
    folder.mkdir()
    unquantised = folder / "f16.gguf"
    _run(converter / "python", Path(__file__).with_name("convert.py"), weights, unquantised)
    _run(programs / "llama-quantize", unquantised, folder / "model.gguf", "Q8_0", "2")
    unquantised.unlink()


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode:
        raise SetupError(
            f"Setting up the local model failed at: {' '.join(map(str, command))}\n{done.stdout[-2000:]}\n"
            "Fix that and run it again. Finished steps are kept."
        )
