"""`mxhist checkpoints`: histograms by epoch from saved parameter files."""

from __future__ import annotations

import glob
import os
import re
import sys
from typing import NamedTuple

from tqdm import tqdm

from ..board.paths import inner_path, local_path
from ..models.saved import load_parameters
from ..writer.summary_writer import SummaryWriter

_EPOCH = re.compile(r"epoch[-_]?(\d{1,18})|(\d{1,18})\D*$")


class _Checkpoint(NamedTuple):
    run: str
    epoch: int
    path: str


def log_checkpoints(sources: list[str], logdir: str) -> int:
    """Return the exit status. Tags and bins are those of `node_histogram_visualization`."""
    paths = list(dict.fromkeys(path for source in sources for path in _files(source)))
    writers: dict[str, SummaryWriter] = {}
    failures = 0
    for run, epoch, path in tqdm(sorted(_placed(paths)), unit="file", desc="checkpoints"):
        try:
            arrays = load_parameters(path)
        except ValueError as error:
            tqdm.write(f"mxhist checkpoints: skipped {path}: {error}", file=sys.stderr)
            failures += 1
            continue
        if run not in writers:
            writers[run] = SummaryWriter(os.path.join(local_path(logdir), run), verbose=False)
        for name, array in arrays.items():
            writers[run].add_histogram(name, array, epoch, bins="auto")
    if failures == len(paths):
        raise ValueError("none of the files could be read")
    print(f"Logged {len(paths) - failures} of {len(paths)} files: tensorboard --logdir {logdir}")
    return 1 if failures else 0


def _files(source: str) -> list[str]:
    source = os.path.normpath(local_path(source))
    if os.path.isfile(source):
        return [source]
    found = sorted(glob.glob(glob.escape(source) + "*.params"))
    # The prefix `net` covers net-0003.params, and not net2-0003.params or net-large-0003.params.
    own = re.compile(r"([-_.](epoch[-_]?)?\d+(batch\d+)?|epoch\d+)?\.params")
    found = [path for path in found if own.fullmatch(path[len(source) :])] or found
    found = found or sorted(glob.glob(os.path.join(glob.escape(source), "*.params")))
    if not found:
        raise ValueError(f"{source} is no file, and no .params file has it as its prefix")
    return found


def _placed(paths: list[str]) -> list[_Checkpoint]:
    """All files form one run, unless some share an epoch. Then each name gets a sub-run."""
    stems = [os.path.splitext(os.path.basename(path))[0] for path in paths]
    matches = [_EPOCH.search(stem) for stem in stems]
    if not any(matches):
        return [_Checkpoint("", position, path) for position, path in enumerate(paths)]
    epochs = [int(match[1] or match[2]) for match in matches if match]
    common = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    placed = []
    for path, stem, match in zip(paths, stems, matches):
        folder = os.path.relpath(os.path.dirname(os.path.abspath(path)), common)
        name = stem[: match.start()].rstrip("-_.") if match else stem
        run = inner_path(os.path.normpath(os.path.join(folder, name or "net")))
        is_alone = match is not None and len(set(epochs)) == len(epochs)
        placed.append(
            _Checkpoint("" if is_alone else run, int(match[1] or match[2]) if match else 0, path)
        )
    return placed
