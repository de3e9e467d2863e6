"""What users stored with a release still opens, whole. The samples never change."""

import json
import shutil

import mxhist

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from support import ROOT
from support.tensorboard import serving

STORED = ROOT / "tests" / "stored"


def test_a_projector_folder_is_served_beside_an_embedding_that_is_added_today(tmp_path):
    folder = shutil.copytree(STORED / "1" / "projector", tmp_path / "logs")
    mxhist.SummaryWriter(folder).add_embedding("new", np.ones((2, 2)))
    with serving(folder) as board:
        entries = board.get("plugin/projector/info", run=".")["embeddings"]
        vectors, labels, sprite = (
            board.get(f"plugin/projector/{route}", run=".", name="words_000007")
            for route in ("tensor", "metadata", "sprite_image")
        )
    assert [each["tensorName"] for each in entries] == ["words_000007", "new"]
    assert np.frombuffer(vectors, "f").tolist() == [0, 0.5, 1, 1.5, 2, 2.5]
    assert labels.decode().splitlines() == ["a", "é", "c d"]
    assert sprite.startswith(b"\x89PNG")


def spoiled_rows(output):
    return np.flatnonzero(np.isnan(output.asnumpy()).any(axis=1)).tolist()


def test_a_gluon_dump_replays_as_the_manual_says():
    folder = STORED / "2" / "dumps" / "gluon" / "step-1"
    net = nn.HybridSequential()
    net.add(nn.Dense(3))
    net.load_parameters(str(folder / "parameters.params"))
    inputs = mx.nd.load(str(folder / "inputs.nd"))
    origin = json.loads((folder / "origin.json").read_text())
    assert spoiled_rows(net(inputs[origin["name"]])) == origin["rows"] == [1]


def test_a_modules_dump_replays_from_its_symbol():
    folder = STORED / "2" / "dumps" / "module" / "step-1"
    saved = mx.nd.load(str(folder / "parameters.params"))
    arrays = {name.partition(":")[2]: array for name, array in saved.items()}
    arrays.update(mx.nd.load(str(folder / "inputs.nd")))
    (output,) = mx.sym.load(str(folder / "symbol.json")).eval(**arrays)
    assert spoiled_rows(output) == json.loads((folder / "origin.json").read_text())["rows"] == [1]
