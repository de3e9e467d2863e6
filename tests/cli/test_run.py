"""`mxhist run` beside `python`, on scripts that need no net."""

import subprocess
import sys

import pytest

from support import command

RUN = [sys.executable, "-m", "mxhist", "run", "--watch", "logs"]


def run(folder, source, start=RUN):
    (folder / "own").mkdir(exist_ok=True)
    (folder / "own/script.py").write_text(source)
    return command(*start, "own/script.py", cwd=folder, check=False)


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit('why')", 1), ("1 / 0", 1)])
def test_the_summary_waits_for_threads_and_idle_pools_end(tmp_path, ending, status):
    source = f"""
import concurrent.futures, sys, threading
def work():
    threading.main_thread().join()
    print("the thread ends", file=sys.stderr)
threading.Thread(target=work).start()
pool = concurrent.futures.ThreadPoolExecutor()
pool.submit(int)
{ending}
"""
    ours, theirs = run(tmp_path, source), run(tmp_path, source, [sys.executable])
    assert ours.returncode == theirs.returncode == status
    assert ours.stderr.partition("mxhist: found no net")[:2] == (
        theirs.stderr,
        "mxhist: found no net",
    )


def test_the_scripts_own_modules_win_as_far_as_they_do_under_python(tmp_path):
    (tmp_path / "own/tqdm").mkdir(parents=True)
    (tmp_path / "own/numpy").mkdir()  # With no __init__.py, it is only a folder.
    for name in ("shlex", "resource", "tqdm/__init__", "tqdm/std", "os", "time", "encodings"):
        (tmp_path / f"own/{name}.py").write_text("OWN = True")
    source = """
import encodings, numpy, os, resource, shlex, time, tqdm.std
print([each.__name__ for each in (encodings, numpy, os, resource, shlex, time, tqdm.std)
       if hasattr(each, "OWN")], numpy.ones(1))
"""
    ours, theirs = run(tmp_path, source), run(tmp_path, source, [sys.executable])
    assert ours.stdout == theirs.stdout
    assert "'shlex', 'tqdm.std'] [1.]" in ours.stdout


def test_a_folder_with_a_main_runs(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/__main__.py").write_text("import sys; print(__name__, sys.argv, sys.path[0])")
    ours, theirs = (command(*start, "job", "1", cwd=tmp_path) for start in (RUN, RUN[:1]))
    assert ours.stdout.split()[:-1] == theirs.stdout.split()[:-1]
    assert ours.stdout.endswith("job\n")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="-P came with Python 3.11")
def test_a_safe_path_stays_as_it_is(tmp_path):
    source, safe = "import sys; print(sys.path)", [sys.executable, "-P"]
    assert run(tmp_path, source, safe + RUN[1:]).stdout == run(tmp_path, source, safe).stdout


@pytest.mark.parametrize(
    "source",
    ["sys.stdout.close(); sys.stderr.close()", "sys.stdout = sys.stderr = None"],
)
def test_the_status_is_the_scripts_whatever_it_does_to_its_streams(tmp_path, source):
    done = run(tmp_path, f"import sys\n{source}\nsys.exit(7)")
    assert (done.returncode, "found no net" in done.stderr) == (7, True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_summary_that_cannot_be_written_leaves_the_status_alone(tmp_path):
    (tmp_path / "empty.py").touch()
    with open("/dev/full", "w") as full:
        assert subprocess.run([*RUN, "empty.py"], cwd=tmp_path, stderr=full).returncode == 0


def test_warnings_reach_the_user_once_however_logging_is_set_up(tmp_path):
    source = """
import logging.config
from mxhist.notices import Notices
def configure(level, /, **handler):
    root = {"level": level, "handlers": ["it"]}
    logging.config.dictConfig({"version": 1, "handlers": {"it": handler}, "root": root})
    Notices().warn(0, level)
configure("INFO", **{"class": "logging.StreamHandler", "stream": "ext://sys.stdout"})
configure("ERROR", **{"class": "logging.StreamHandler", "level": "ERROR"})
configure("DEBUG", **{"class": "logging.NullHandler"})
logging.getLogger("mxhist").setLevel("ERROR")
Notices().warn(0, "the script has silenced us by name")
"""
    done = run(tmp_path, source)
    assert done.stdout == "mxhist: INFO\n"
    assert done.stderr.splitlines()[:-1] == ["mxhist: ERROR", "mxhist: DEBUG"]


def test_with_no_standard_error_the_summary_goes_into_no_file_of_the_scripts(tmp_path):
    (tmp_path / "script.py").write_text("import os; os.dup2(os.open('own', os.O_WRONLY), 2)")
    (tmp_path / "own").touch()
    command("sh", "-c", '"$@" 2>&-', "sh", *RUN, "script.py", cwd=tmp_path)
    assert (tmp_path / "own").read_text() == ""


def test_ctrl_c_while_threads_are_waited_for_keeps_the_status(tmp_path):
    source = """
import signal, sys, threading, time
def interrupt():
    threading.main_thread().join()
    time.sleep(0.2)  # For the main thread to begin its wait.
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    threading.Event().wait()
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
sys.exit(4)
"""
    ours, theirs = run(tmp_path, source), run(tmp_path, source, [sys.executable])
    assert ours.returncode == theirs.returncode == 4
