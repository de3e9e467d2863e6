"""Against the real mxboard 0.1.0, which `make test` installs in an environment of its own."""

import io
import json
import os
import sys

import mxhist

import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.plugins.projector import ProjectorConfig

from support import ROOT, python
from support.events import Logged, raw_events, raw_values

MXBOARD = os.environ.get("MXBOARD_PYTHON", ROOT / ".venv-mxboard" / "bin" / "python")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Call it with a function of a log folder, for that function's (mxboard, mxhist) results."""
    folder = tmp_path_factory.mktemp("parity")
    python("import support.same_calls", folder, executable=MXBOARD)
    return lambda read: [read(folder / name / "logs") for name in ("mxboard", "mxhist")]


def of_kind(kind):
    def read(folder):
        pairs = (
            (event.step, value) for event in raw_events(folder) for value in event.summary.value
        )
        return {
            (v.tag or v.node_name, step): getattr(v, kind) for step, v in pairs if v.HasField(kind)
        }

    return read


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content))).tolist()


def test_every_method_has_the_same_arguments_and_defaults(both):
    theirs, ours = both(lambda folder: json.loads((folder.parent / "signatures.json").read_text()))
    del theirs["__exit__"]  # Only Python calls it.
    assert len(theirs) == 17
    assert {name: ours[name][: len(arguments)] for name, arguments in theirs.items()} == theirs


def test_scalars_sub_runs_and_the_export(both):
    def runs(folder):
        found = {path.parent for path in folder.rglob("*tfevents*")}
        return {str(run.relative_to(folder)): of_kind("simple_value")(run) for run in found}

    def export(folder):
        points = json.loads((folder.parent / "scalars.json").read_text())
        return {key: [row[1:] for row in rows] for key, rows in points.items()}

    for read, size in ((runs, 4), (export, 5)):
        theirs, ours = both(read)
        assert (ours, len(ours)) == (theirs, size)


def test_histograms_have_the_same_filled_buckets_and_moments(both):
    theirs, ours = both(of_kind("histo"))
    assert (ours.keys(), len(ours)) == (theirs.keys(), 5)
    for key in theirs:
        pair = (ours[key], theirs[key])
        filled = [[each for each in zip(h.bucket_limit, h.bucket) if each[1]] for h in pair]
        moments = [[h.min, h.max, h.num, h.sum, h.sum_squares] for h in pair]
        assert filled[0] == filled[1]
        assert moments[0] == pytest.approx(moments[1], rel=1e-10)


def test_images_have_the_same_pixels(both):
    theirs, ours = (
        {
            k: (v.height, v.width, v.colorspace, pixels(v.encoded_image_string))
            for k, v in each.items()
        }
        for each in both(of_kind("image"))
    )
    assert (ours, len(ours)) == (theirs, 9)


@pytest.mark.parametrize(("kind", "size"), [("audio", 1), ("tensor", 2)])
def test_audio_text_and_pr_curves_are_the_same(both, kind, size):
    theirs, ours = both(of_kind(kind))
    assert (ours, len(ours)) == (theirs, size)


def test_plugin_metadata_is_the_same(both):
    theirs, ours = both(
        lambda folder: [v.metadata for v in raw_values(folder) if v.HasField("tensor")]
    )
    assert [each.plugin_data for each in ours] == [each.plugin_data for each in theirs] != []


def test_graphs_have_the_same_nodes(both):
    theirs, ours = both(
        lambda f: [GraphDef.FromString(e.graph_def) for e in raw_events(f) if e.graph_def]
    )
    assert (ours, len(ours)) == (theirs, 2)


def test_projector_files_are_the_same(both):
    def read(folder):
        config = text_format.Parse(
            (folder / "projector_config.pbtxt").read_text(), ProjectorConfig()
        )
        tables = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.tsv")}
        return config, tables, pixels((folder / "all/of_000007/sprite.png").read_bytes())

    theirs, ours = both(read)
    assert (ours, len(ours[1])) == (theirs, 4)


def test_read_takes_mxboards_files(both):
    theirs, ours = both(lambda folder: mxhist.read(folder)["."])
    assert theirs.texts["a note"].values.tolist() == ["é *b*"]
    assert theirs.scalars["loss"].values.tolist() == [2, 2]
    old, new = (run.histograms["h_default"].values[0] for run in (theirs, ours))
    assert (old.non_finite, old.quantile(0.9)) == (None, new.quantile(0.9))


@pytest.mark.parametrize("imports", ["mxhist, mxboard", "mxboard, mxhist"])
def test_logging_through_mxboards_writer_in_either_import_order(tmp_path, imports):
    if sys.version_info >= (3, 12) and imports.startswith("mxboard"):
        pytest.skip("mxboard imports MXNet, which on Python 3.12 needs mxhist first")
    code = f"""
        import sys, {imports}
        import mxnet as mx
        from support import nets
        writer = mxboard.SummaryWriter(sys.argv[1])
        with mxhist.LogMetricsCallback(sys.argv[1], summary_writer=writer) as log:
            log.watch(module := mx.mod.Module(nets.symbol()))
            nets.fit(module, batch_end_callback=log, epoch_end_callback=log)
            log(2, None, dict(nan=[1, 2, float("nan")], zero=[0], wide=[0, 1, 1, 2, 1e15]), None)
        writer.add_scalar("still_open", 1)
        writer.close()
    """
    assert "could not log" not in python(code, tmp_path, executable=MXBOARD).stderr
    logged = Logged(tmp_path)
    assert not any(event.file_version for event in raw_events(tmp_path))  # mxboard writes none.
    assert (logged.steps("accuracy"), logged.steps("fc_weight")) == (list(range(1, 9)), [0, 1])
    assert logged.at("activation_histogram/fc", 1).num == 24
    assert [sum(logged.at(tag, 2).bucket) for tag in ("nan", "zero", "wide")] == [2, 1, 5]
    assert logged.at("non_finite/nan", 2) == logged.at("still_open", 0) == 1
