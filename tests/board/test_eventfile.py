"""Event files lose nothing, shown with real processes."""

import os
import shutil
import signal
import threading

from mxhist import SummaryWriter

import pytest

from support import python
from support.events import Logged, event_files


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("raise RuntimeError", 1),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_every_returned_call_survives_the_process(tmp_path, ending, status):
    code = f"""
        import os, signal, sys, mxhist
        writer = mxhist.SummaryWriter(sys.argv[1])
        for step in range(100):
            writer.add_scalar("a", step, step)
            writer.add_histogram("h", [0, step], step)
        {ending}
    """
    assert python(code, tmp_path, check=False).returncode == status
    logged = Logged(tmp_path)
    assert logged.steps("a") == logged.steps("h") == list(range(100))


def test_open_writers_share_a_file_unless_their_suffixes_differ(tmp_path):
    writers = [
        SummaryWriter(tmp_path),
        SummaryWriter(f"{tmp_path}/."),
        SummaryWriter(tmp_path, filename_suffix=".x"),
    ]
    writers[0].close()
    for step, writer in enumerate(writers):
        writer.add_scalar("a", step, step)
    assert [path.name.endswith(".x") for path in event_files(tmp_path)] == [False, True]
    assert Logged(tmp_path).steps("a") == [0, 1, 2]


def test_files_opened_in_one_second_keep_their_order(tmp_path):
    writer = SummaryWriter(tmp_path)
    for step in range(30):
        writer.add_scalar("a", step, step)
        writer.close()
        writer.reopen()
    assert Logged(tmp_path).steps("a") == list(range(30))


def test_threads(tmp_path):
    shared = SummaryWriter(tmp_path)

    def work(name):
        for step in range(300):
            shared.add_scalar(name, step, step)
            with SummaryWriter(tmp_path) as own:
                own.add_scalar(name + "/own", step, step)

    threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    logged = Logged(tmp_path)
    assert [logged.steps(tag) for tag in logged.scalars] == [list(range(300))] * 8


def test_children_forked_while_a_thread_writes(tmp_path):
    python(
        """
        import os, sys, threading, mxhist
        writer = mxhist.SummaryWriter(sys.argv[1])
        def write(tag):
            for step in range(1000):
                writer.add_scalar(tag, step, step)
        write("before")
        thread = threading.Thread(target=write, args=("parent",))
        thread.start()
        for child in range(4):
            if not os.fork():
                write(f"child{child}")
                os._exit(0)
        thread.join()
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
        """,
        tmp_path,
        timeout=60,
    )
    logged = Logged(tmp_path)
    assert [logged.steps(tag) for tag in logged.scalars] == [list(range(1000))] * 6


def test_a_full_disk_raises_or_warns_once_and_logging_resumes(tmp_path):
    # A limit on file size cuts a write short and then fails it, just as a full disk does.
    done = python(
        """
        import resource, sys, mxhist
        log = mxhist.LogMetricsCallback(sys.argv[1])
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        for limit in (10, 1001):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))
            for step in range(100):
                log.log_metrics({"a": step}, step)
        try:
            log.summary_writer.add_histogram("h", range(100))
        except OSError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        log.log_metrics({"a": 100}, 100)
        """,
        tmp_path,
    )
    assert "File too large" in done.stdout
    assert done.stderr.count("could not log") == 1
    *before, after = Logged(tmp_path).steps("a")
    assert (before, after) == (list(range(len(before))), 100)
    assert 10 < len(before) < 100
    assert len(event_files(tmp_path)) == 1


def test_a_deleted_folder_is_reported_and_made_again(tmp_path, warned):
    writer = SummaryWriter(tmp_path / "logs")
    shutil.rmtree(tmp_path / "logs")
    writer.add_scalar("a", 1, 1)
    assert Logged(tmp_path / "logs").steps("a") == [1]
    assert ["was deleted" in message for message in warned()] == [True]


@pytest.mark.contains_errors
def test_a_folder_that_cannot_be_made_again(tmp_path, log, warned):
    stage = log.stage("gone")
    stage.log_metrics({"a": 1})
    shutil.rmtree(tmp_path / "gone")
    (tmp_path / "gone").touch()
    for _ in range(2):
        stage.log_metrics({"a": 1})
    assert ["could not log" in message for message in warned()] == [False, True]
    with pytest.raises(OSError, match="gone"):
        stage.summary_writer.add_scalar("a", 1)


def test_an_unwritable_folder_is_refused_at_once(tmp_path):
    tmp_path.chmod(0o555)
    done = python(
        """
        import os, mxhist
        if os.geteuid() == 0:  # Root may write anywhere.
            os.setuid(65534)
        for make in (mxhist.SummaryWriter, mxhist.LogMetricsCallback):
            try:
                make(".")
            except PermissionError:
                print("refused")
        """,
        cwd=tmp_path,
    )
    assert (done.stdout.split(), os.listdir(tmp_path)) == (["refused"] * 2, [])
