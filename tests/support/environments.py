"""Virtual environments that are built once, and kept."""

import os
import sys

from . import ROOT, command


def environment(name, *installs, **variables):
    """Run each of `installs` through pip, then install mxhist, and return the `bin` folder."""
    programs = ROOT / ".venv-ecosystem" / name / "bin"
    if not (programs / "ready").exists():
        command(sys.executable, "-m", "venv", programs.parent)
        for words in (*installs, ["--editable", ROOT]):
            settings = {"env": {**os.environ, **variables}, "timeout": 1800}
            command(programs / "pip", "install", "--no-compile", *words, **settings)
        (programs / "ready").touch()
    return programs
