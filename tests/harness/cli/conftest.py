import io
import json
from dataclasses import dataclass

import pytest

from toolshift.cli import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


class Keyboard(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def toolshift(capsys, monkeypatch, tmp_path):
    """Runs the command in this process. `typed` is a user at a terminal, and `piped` a script."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TOOLSHIFT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments, typed=None, piped=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(piped) if typed is None else Keyboard(typed))
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Ran(stopped.value.code, *capsys.readouterr())

    return run
