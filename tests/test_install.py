"""Installs into clean environments outside the checkout, each of which then trains."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import mxhist

import pytest

from support import ROOT, command
from support.events import Logged

JOBS = """
import sys
if sys.version_info < (3, 12):
    import mxnet  # Here it works first.
import mxhist, mxnet as mx
from mxhist.histogram import counting

x, y = mx.nd.random.normal(shape=(16, 4)), mx.nd.arange(16) % 2
log = mxhist.LogMetricsCallback("logs")
symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
module = mx.mod.Module(mx.sym.SoftmaxOutput(symbol, name="softmax"))
module.fit(mx.io.NDArrayIter(x, y, 8), num_epoch=1, batch_end_callback=log, epoch_end_callback=log)

net = mx.gluon.nn.HybridSequential()
net.add(mx.gluon.nn.Dense(3, "relu"), mx.gluon.nn.Dense(2))
net.initialize()
net.hybridize()
trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
log.watch(net, trainer)
with mx.autograd.record():
    net(x).backward()
trainer.step(16)
print(mxhist.__file__, "numpy" if counting._LEVEL is None else "kernel")
"""
matrix = pytest.mark.install_matrix


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree's files, with nothing that was built."""
    folder = tmp_path_factory.mktemp("checkout")
    names = command("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).stdout.split("\0")
    for name in (name for name in names if (ROOT / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy the working tree"]):
        command("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sdist(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    command(sys.executable, "-m", "build", "--sdist", "--outdir", folder, checkout)
    return next(folder.iterdir())


def environment(folder, version=None):
    """Make a clean environment, and return its `bin`."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for python in filter(None, found if version else [sys.executable]):
        if subprocess.run([python, "-m", "venv", folder], capture_output=True).returncode == 0:
            return folder / "bin"
    pytest.fail(f"Python {version} is neither on PATH nor under pyenv")


def assert_trains(programs, folder, path):
    location, used = command(programs / "python", "-c", JOBS, cwd=folder).stdout.split()
    assert (programs.parent in Path(location).parents, used) == (True, path)
    assert Path(location).with_name("py.typed").exists()
    logged = Logged(folder / "logs")
    assert (logged.steps("accuracy"), logged.at("fc_weight", 0).num) == ([1, 2], 8)
    assert logged.at("activation_histogram/0", 3).num == 48
    assert "No findings" in command(programs / "mxhist", "check", "logs", cwd=folder).stdout
    assert command(programs / "tensorboard", "--version").stdout.startswith("2.")


@pytest.mark.parametrize(
    ("route", "version"),
    [("wheel", None)]
    + [
        pytest.param(route, version, marks=matrix)
        for version in ("3.8", "3.11", "3.12")
        for route in ("wheel", "sdist", "git")
    ],
)
def test_an_install_runs_both_kinds_of_job(tmp_path, checkout, sdist, route, version):
    programs = environment(tmp_path / "env", version)
    source = f"git+{checkout.as_uri()}" if route == "git" else sdist
    if route == "wheel":
        command(programs / "pip", "wheel", "--no-deps", "--no-cache-dir", "-w", tmp_path, sdist)
        (source,) = tmp_path.glob("*.whl")
    command(programs / "pip", "install", "--no-compile", source)
    assert_trains(programs, tmp_path, "kernel")
    shutil.rmtree(tmp_path / "env")


@matrix
def test_with_no_compiler(tmp_path, checkout):
    programs = environment(tmp_path / "env")
    command(programs / "pip", "install", checkout, env={**os.environ, "CC": "/no/compiler"})
    assert_trains(programs, tmp_path, "numpy")


def with_stand_in(programs, folder):
    """Install a package called mxnet-cu112, and return what stands for its CUDA library."""
    (folder / "mxnet").mkdir(parents=True)
    (folder / "mxnet/__init__.py").write_text("CUDA = True")
    (folder / "pyproject.toml").write_text('[project]\nname = "mxnet-cu112"\nversion = "1.9.1"')
    command(programs / "pip", "install", folder)
    return next(programs.parent.glob("lib/*/site-packages/mxnet/__init__.py"))


def test_a_gpu_build_is_left_alone_and_a_wheel_still_asks_for_mxnet(tmp_path, checkout):
    programs = environment(tmp_path / "env")
    with_stand_in(programs, tmp_path / "gpu")
    command(programs / "pip", "install", "--no-deps", checkout)
    assert "mxnet" not in command(programs / "pip", "show", "mxhist").stdout.split("Requires:")[1]
    command(programs / "pip", "wheel", "--no-deps", "-w", tmp_path, checkout)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        metadata = wheel.read(f"mxhist-{mxhist.__version__}.dist-info/METADATA").decode()
    assert "Requires-Dist: mxnet<2,>=1.6" in metadata


@matrix
def test_a_whole_install_over_a_gpu_build(tmp_path, checkout):
    programs = environment(tmp_path / "env")
    library = with_stand_in(programs, tmp_path / "gpu")
    command(programs / "pip", "install", checkout)
    assert library.read_text() == "CUDA = True"
    assert command(programs / "mxhist", "--version").stderr == ""


@matrix
def test_a_python_that_mxnet_cannot_run_on_is_told_so(tmp_path, sdist):
    done = command(environment(tmp_path / "env", "3.13") / "pip", "install", sdist, check=False)
    assert done.returncode != 0
    assert "mxhist needs Python 3.8 to 3.12" in done.stdout + done.stderr
