"""Runs Ollama on a free loopback port, with the same weights as llama-server."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .installation import Installation, SetupError, install_ollama
from .server import LOOPBACK, MODEL_ALIAS, free_port, running

# Ollama does not read the Jinja template in the weights, so Modelfile has Granite's format as a Go template.
MODELFILE = Path(__file__).with_name("Modelfile")


@contextmanager
def serve_ollama(installation: Installation) -> Iterator[str]:
    """Gives the server's root URL once it has the model, and stops the server on the way out."""
    program, port = str(install_ollama()), free_port()
    with tempfile.TemporaryDirectory() as home:
        variables = {
            "HOME": home,
            "OLLAMA_MODELS": f"{home}/models",
            "OLLAMA_HOST": f"{LOOPBACK}:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_FLASH_ATTENTION": "1",
        }
        modelfile = Path(home, "Modelfile")
        modelfile.write_text(f"FROM {installation.model}\n{MODELFILE.read_text()}")
        with running([program, "serve"], port, "/api/version", variables) as url:
            command = [program, "create", MODEL_ALIAS, "--file", modelfile]
            done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise SetupError(f"Ollama could not import the weights:\n{done.stderr[-2000:]}")
            yield url
