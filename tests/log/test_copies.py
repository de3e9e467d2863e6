"""A copy or a pickle of anything that logs is a working logger on the same folder."""

import copy
import gc
import os
import pickle
import sys
import threading

import mxhist

import mxnet as mx
import pytest

from support import command, nets
from support.events import Logged

copiers = pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)


def test_a_failed_copy_leaves_the_descriptor_alone(tmp_path):
    writer = mxhist.SummaryWriter(tmp_path / "logs")
    with pytest.raises(TypeError):
        copy.deepcopy([writer, threading.Lock()])
    gc.collect()
    with open(tmp_path / "results.csv", "wb"):
        writer.add_scalar("a", 1, 1)
    assert (tmp_path / "results.csv").read_bytes() == b""
    assert Logged(tmp_path / "logs").steps("a") == [1]


@copiers
def test_a_writers_copy_purges_nothing(tmp_path, duplicate):
    writer = mxhist.SummaryWriter(tmp_path, purge_step=0)
    writer.add_scalar("a", 1, 1)
    duplicate(writer).add_scalar("a", 2, 2)
    gc.collect()
    writer.add_scalar("a", 3, 3)
    assert Logged(tmp_path).steps("a") == [1, 2, 3]


@copiers
def test_a_log_its_stage_and_its_callbacks(tmp_path, duplicate, warned):
    log = mxhist.LogMetricsCallback(tmp_path, "p", start_step=4)
    log.log_metrics({"a": 1})
    duplicate(log.stage("s")).log_metrics({"a": 1}, 7)
    duplicate(log).log_metrics({"a": 2}, 8)
    duplicate(log.node_histogram_visualization(bins="default"))(0, None, {"w": mx.nd.ones(2)})
    assert type(duplicate(log.estimator_handler())) is type(log.estimator_handler())
    logged = Logged(tmp_path)
    assert (logged.steps("p-a"), logged.steps("p-w")) == ([5, 8], [0])
    assert (Logged(tmp_path / "s").steps("p-a"), warned()) == ([7], [])


def test_a_copy_counts_on_by_itself_and_leaves_out_another_tools_writer(tmp_path):
    class Foreign:
        def __init__(self):
            self.lock = threading.Lock()

        def add_scalar(self, *args, **kwargs):
            pass

    log = mxhist.LogMetricsCallback(tmp_path, summary_writer=Foreign())
    log.log_metrics({"a": 1})
    copy.deepcopy(log).log_metrics({"a": 2})
    assert (Logged(tmp_path).scalars, log.step) == ({"a": [(2, 2)]}, 1)


def test_the_copy_of_a_net_that_holds_its_log_is_not_watched(log, tmp_path, warned):
    net, trainer = nets.ready(nets.sequence(mx.gluon.nn.Dense(3, in_units=4)))
    net.log, net.watcher = log, log.watch(net, trainer, every=1)
    net.observer = mxhist.ActivationObserver(net, path=tmp_path / "h.txt")
    nets.train(net, trainer, 2)
    other, its_trainer = copy.deepcopy((net, trainer))
    other.collect_params().setattr("grad_req", "add")
    nets.train(other, its_trainer, 3)
    other.log.log_metrics({"copy": 1})
    other.watcher.detach()
    other.observer.detach()
    assert (other.watcher.findings, other.observer.histograms["0"].count) == ([], 48)
    other.log.close()
    del other
    gc.collect()
    nets.train(net, trainer, 1)
    assert (Logged(tmp_path).steps("gradient_norm"), warned()) == ([1, 2, 3], [])
    assert (Logged(tmp_path).steps("copy"), (tmp_path / "h.txt").exists()) == ([3], False)


def test_in_a_spawned_child(tmp_path):
    (script := tmp_path / "spawn.py").write_text(
        "import multiprocessing, sys, mxhist\n"
        "def work(stage, writer):\n"
        "    stage.log_metrics({'a': 1}), writer.add_scalar('b', 1, 5)\n"
        "if __name__ == '__main__':\n"
        "    log = mxhist.LogMetricsCallback(sys.argv[1])\n"
        "    given = log.stage('child'), log.summary_writer\n"
        "    child = multiprocessing.get_context('spawn').Process(target=work, args=given)\n"
        "    child.start(), child.join(), sys.exit(child.exitcode)\n"
    )
    command(sys.executable, script, tmp_path)
    assert (Logged(tmp_path / "child").steps("a"), Logged(tmp_path).steps("b")) == ([1], [5])


def test_stages_hold_few_descriptors_and_none_after_close(log, tmp_path):
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    for number in range(100):
        for step in range(260):
            log.stage(str(number)).log_metrics({"a": step}, step)
    assert len(os.listdir("/dev/fd")) <= before + 64
    log.close()
    assert len(os.listdir("/dev/fd")) <= before
