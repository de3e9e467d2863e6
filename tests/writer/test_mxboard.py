"""Calls that old scripts make through `as_mxboard`."""

import json

import mxhist

import numpy as np

from support import python
from support.events import Logged, raw_values


def test_mxboards_lower_level(tmp_path):
    python(
        """
        import mxhist, numpy as np
        mxhist.as_mxboard()
        import mxboard.event_file_writer
        from mxboard.proto import event_pb2
        from mxboard.proto.summary_pb2 import Summary
        from mxboard.summary import *
        from mxboard.writer import FileWriter

        assert mxboard.__file__
        with FileWriter(".") as writer:
            writer.add_summary(scalar_summary("a b", 0.5), 3)
            writer.add_summary(histogram_summary("h", np.arange(4), 2).SerializeToString(), 4)
            writer.add_summary(text_summary("t", "words"))
            writer.add_summary(image_summary("i", np.ones((2, 2))))
            writer.add_summary(audio_summary("s", np.zeros(3)))
            writer.add_summary(pr_curve_summary("p", np.ones(2), np.ones(2), 3))
        event = event_pb2.Event(step=9, summary=Summary(value=[{"tag": "e", "simple_value": 1}]))
        mxboard.event_file_writer.EventFileWriter(".").add_event(event)
        """,
        cwd=tmp_path,
    )
    logged = Logged(tmp_path)
    assert logged.scalars == {"a_b": [(3, 0.5)], "e": [(9, 1)]}
    assert (list(logged.at("h", 4).bucket), logged.texts["t"]) == ([2, 2], [(0, "words")])
    assert [value.tag for value in raw_values(tmp_path)] == ["a_b", *"htispe"]


def test_numeric_strings_an_empty_chart_name_and_a_subclass_with_private_names(tmp_path):
    class Mine(mxhist.SummaryWriter):
        _files = _file = _add = _folder = None

        def _write(self, tag, value):
            self.add_scalar(tag, value, "7")

    with Mine(tmp_path) as writer:
        writer._write("mAP", "37.4")
        writer.add_histogram("h", [np.nan, 1])
        writer.add_scalar("", ("train", 1.0))
    assert Logged(tmp_path).scalars["mAP"] == [(7, np.float32(37.4))]
    assert mxhist.read(tmp_path)["train"].scalars[""].values.tolist() == [1]


def test_an_export_goes_through_a_link_and_gives_values_as_they_were_logged(tmp_path):
    writer = mxhist.SummaryWriter(tmp_path)
    writer.add_scalar("python", 0.1)
    writer.add_scalar("float32", np.float32(0.1))
    (tmp_path / "link.json").symlink_to(tmp_path / "real.json")
    writer.export_scalars(tmp_path / "link.json")
    rows = json.loads((tmp_path / "real.json").read_text()).values()
    assert [points[0][2] for points in rows] == [0.1, float(np.float32(0.1))]
