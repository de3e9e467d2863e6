from mxhist import SummaryWriter

import mxnet as mx
import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image
from tensorboard.plugins.projector import ProjectorConfig

POINTS = np.arange(6.0).reshape(3, 2)


def entries(folder):
    text = (folder / "projector_config.pbtxt").read_text()
    return text_format.Parse(text, ProjectorConfig()).embeddings


@pytest.mark.parametrize(
    ("labels", "lines"),
    [
        (["a\tb", "c\r\nd\u2028", " "], ["a b", "c  d ", "(blank)"]),
        ([["w", "n"], ["a", 1], ["", 2], ["é", 3]], ["w\tn", "a\t1", "(blank)\t2", "é\t3"]),
        (np.arange(6).reshape(3, 2), ["label_0\tlabel_1", "0\t1", "2\t3", "4\t5"]),
        ([["header"], ["a"], ["b"], ["c"]], ["a", "b", "c"]),
    ],
)
def test_one_row_of_labels_for_each_point(tmp_path, labels, lines):
    SummaryWriter(tmp_path).add_embedding("e", POINTS, labels)
    (entry,) = entries(tmp_path)
    assert (tmp_path / entry.metadata_path).read_text("utf-8").splitlines() == lines


def test_the_sprite_is_square(tmp_path):
    thumbnails = np.ones((5, 1, 4, 4)) * np.linspace(0.2, 1, 5).reshape(5, 1, 1, 1)
    SummaryWriter(tmp_path).add_embedding("e", np.ones((5, 2)), images=thumbnails)
    (entry,) = entries(tmp_path)
    sprite = np.asarray(Image.open(tmp_path / entry.sprite.image_path))
    assert sprite[::4, ::4, 0].tolist() == [[51, 102, 153], [204, 255, 0], [0, 0, 0]]
    assert list(entry.sprite.single_image_dim) == [4, 4]


def test_any_tag_twice_gives_one_entry_inside_the_folder(tmp_path):
    folder = tmp_path / "deep" / "logs"
    tags = [
        "projector_config.pbtxt",
        "a/b",
        "a//b",
        "../up",
        "..",
        "/abs",
        'q"\\',
        "é\nembeddings {",
    ]
    for scale in (1, 2):
        for number, tag in enumerate(tags):
            SummaryWriter(folder).add_embedding(
                tag, POINTS * scale + number, "abc" if scale < 2 else None
            )
    assert [entry.tensor_name for entry in entries(folder)] == tags
    for number, entry in enumerate(entries(folder)):
        assert folder in (folder / entry.tensor_path).resolve().parents
        assert np.loadtxt(folder / entry.tensor_path).tolist() == (POINTS * 2 + number).tolist()
    assert list(tmp_path.rglob("metadata.tsv")) == []


def test_booleans_are_numbers_and_any_step_has_a_folder_of_its_own(tmp_path):
    for step in (0.25, 0.5, "best", 2.0, np.int64(3)):
        SummaryWriter(tmp_path).add_embedding("e", POINTS > 2, global_step=step)
    names = ["e_000.25", "e_0000.5", "e_00best", "e_000002", "e_000003"]
    assert [entry.tensor_name for entry in entries(tmp_path)] == names
    assert np.loadtxt(tmp_path / "e_00best/tensors.tsv").sum() == 3


def test_a_config_that_somebody_else_wrote_is_kept(tmp_path, warned):
    writer = SummaryWriter(tmp_path)
    writer.add_embedding("first", POINTS)
    (config := tmp_path / "projector_config.pbtxt").write_text(
        'model_checkpoint_path: "c" embeddings { tensor_name: "e" } '
        "embeddings: { tensor_name: 'theirs' tensor_shape: [3, 2] }  # No line break."
    )
    for name in ("new", "e"):
        writer.add_embedding(name, POINTS)
    assert [entry.tensor_name for entry in entries(tmp_path)] == ["e", "theirs", "new"]
    assert entries(tmp_path)[0].tensor_path == "e/tensors.tsv"
    assert 'model_checkpoint_path: "c"' in config.read_text()
    config.write_text("embeddings {")
    writer.add_embedding("e", POINTS)
    assert ["won't be able to read" in message for message in warned()] == [True]


def test_labels_may_be_an_ndarray(tmp_path):
    SummaryWriter(tmp_path).add_embedding("e", np.eye(2), mx.nd.array([7, 8], dtype="int32"))
    assert next(tmp_path.glob("*/metadata.tsv")).read_text() == "7\n8\n"
