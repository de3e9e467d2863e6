import codecs

from mxhist import Histogram, read_histograms
from mxhist.observe.files import Line, write_histograms

import numpy as np
import pytest

TEXT = "0 Conv 0 conv1 -1 1.0e0 4 1 2 3 4\n1 Relu 0 relu1 0 2 2 7 3\n"


def counts(*paths):
    return {name: h.counts.tolist() for name, h in read_histograms(*paths).items()}


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace(" ", "\t").encode(),
        TEXT.replace("\n", " \n\n \n").encode(),
        TEXT.strip().encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        b"".join(codecs.BOM_UTF8 + line for line in TEXT.encode().splitlines(True)),
    ],
)
def test_files_as_editors_save_them(tmp_path, content):
    (path := tmp_path / "h.txt").write_bytes(content)
    assert counts(path) == {"conv1": [1, 2, 3, 4], "relu1": [7, 3]}
    assert read_histograms(path)["conv1"].edges.tolist() == [-1, -0.5, 0, 0.5, 1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"a title", "found 2 fields"),
        (b"0 Op 0 two words 0 1 2 5 5", "words"),
        (b"0 Op 0 x 0 1 3 5 5", "nbins is 3, but 2"),
        (b"0 Op 0 x 0 1 2 5 -5", "'-5'"),
        (b"0 Op 0 x 0 1,5 2 5 5", "'1,5'"),
        (b"0 Op 0 x 2 1 2 5 5", "in order"),
        (b"0 Op 0 x 0 nan 2 5 5", "finite"),
        (b"0 Op 0 x 0 1 1 99999999999999999999", "too large"),
        (b"0 Op 0 caf\xe9 0 1 1 5", "not UTF-8"),
    ],
)
def test_anything_else_names_its_line(tmp_path, line, words):
    (path := tmp_path / "h.txt").write_bytes(TEXT.encode() + b"\n" + line)
    with pytest.raises(ValueError, match=f"h.txt, line 4: .*{words}"):
        read_histograms(path)


def test_any_name_survives_in_one_field(tmp_path):
    names = ["a b", "a\nb\t", "100%", "%20", "é\u2028\xa0", "\ufeffx"]
    histogram = Histogram(np.array([0.1, 1 / 3]), np.array([3]), 3, 0.1, 1 / 3)
    write_histograms(
        str(path := tmp_path / "h.txt"), [Line(0, "an op", 0, n, histogram) for n in names]
    )
    assert [len(line.split()) for line in path.read_text("utf-8").splitlines()] == [8] * len(names)
    assert read_histograms(path) == dict.fromkeys(names, histogram)


def test_shards_merge_by_name(tmp_path):
    (first := tmp_path / "a.txt").write_text(TEXT)
    (second := tmp_path / "b.txt").write_text(
        "0 C 0 conv1 -1 1 4 1 1 1 1\n1 R 0 relu1 2 4 2 1 1\n2 F 0 fc 3 3 2 4 0"
    )
    assert counts(first, second) == {"conv1": [2, 3, 4, 5], "relu1": [10, 2], "fc": [4]}
    assert read_histograms(first, second)["relu1"].max == 4


def test_caffe2s_in_place_operators_unseen_outputs_and_older_form(tmp_path, warned):
    (path := tmp_path / "h.txt").write_text(
        "0 Conv 0 x -4 4 2 50 50\n1 Relu 0 x 0 4 2 75 25\n"
        "2 Dropout 1 mask 3.40282e+38 -3.40282e+38 2 0 0\n3 0 x_2 0 1 1 7\n"
    )
    assert counts(path, path) == {"x": [100, 100], "x_3": [150, 50], "x_2": [14]}
    assert "operator 1 also writes x, so its output is read as x_3" in warned()[0]
