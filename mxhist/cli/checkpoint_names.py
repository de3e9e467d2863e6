"""Which files a prefix stands for, and which epoch each one's name holds."""

from __future__ import annotations

import glob
import os
import re
from typing import NamedTuple

from ..board.paths import inner_path, local_path

_NUMBER = r"(?<![\d.])(\d{1,18})"
_SCORE = r"-?\d+\.\d+"
#: Tried in this order on a file's name, less `.params`. The first group is the epoch.
_FORMS = [
    re.compile(form)
    for form in (
        r"epoch[-_=]?(\d{1,18})",  # The Estimator's model-epoch3batch40.
        r"^params\.(\d{1,18})$",  # Sockeye's params.00010.
        rf"[-_]{_NUMBER}[-_]{_SCORE}$",  # GluonCV's detectors: ssd_300_vgg16_voc_0010_0.6100.
        rf"[-_]{_NUMBER}-best$",  # GluonCV's classifiers: 0.2345-imagenet-resnet50_v1-89-best.
        r"(?:^|[-_]|(?<=\D\.))(\d{1,18})$",  # Module's net-0010, and most scripts'.
    )
]
# Or a number that is glued on or followed by a word, as in net3 and net_3_final. That is also how
# a net's own name looks, as in vgg16_best, so such names count only if nothing else differs.
_LOOSE_FORM = re.compile(rf"{_NUMBER}\D*$")
_OWN_ENDING = re.compile(
    rf"([-_.]?epoch[-_]?\d+(batch\d+)?|[-_.]\d+(batch\d+|[-_]{_SCORE})?|[-_]best)?\.params"
)


class Checkpoint(NamedTuple):
    run: str
    epoch: int
    path: str
    name: str  # The file's name, less its epoch and extension.
    is_known: bool  # Whether the epoch is from the name.


def files_of(source: str) -> list[str]:
    source = os.path.normpath(local_path(source))
    if os.path.isfile(source):
        return [source]
    found = sorted(glob.glob(glob.escape(source) + "*.params"))
    # The prefix `net` covers net-0003.params, and not net2-0003.params or net-large-0003.params.
    found = [path for path in found if _OWN_ENDING.fullmatch(path[len(source) :])] or found
    inside = os.path.join(glob.escape(source), "")
    for pattern in (inside + "*.params", inside + "params.[0-9]*", glob.escape(source) + ".[0-9]*"):
        found = found or sorted(glob.glob(pattern))
    if not found:
        raise ValueError(f"{source} is no file, and no .params file has it as its prefix")
    return found


def placed(paths: list[str], epoch_regex: re.Pattern[str] | None) -> list[Checkpoint]:
    """All files form one run, unless some share an epoch. Then each name gets a sub-run."""
    stems = [re.sub(r"\.(params?|nd)$", "", os.path.basename(path)) for path in paths]
    if epoch_regex is None:
        matches = _matches(stems)
    else:
        matches = [epoch_regex.search(os.path.basename(path)) for path in paths]
    if not any(matches):
        return [Checkpoint("", at, *each, False) for at, each in enumerate(zip(paths, stems))]
    epochs = [_epoch_in(match) for match in matches if match]
    common = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    found = []
    for path, stem, match in zip(paths, stems, matches):
        name = stem[: match.start()].rstrip("-_.") if match else stem
        folder = os.path.relpath(os.path.dirname(os.path.abspath(path)), common)
        run = inner_path(os.path.normpath(os.path.join(folder, name or "net")))
        run = "" if match and len(set(epochs)) == len(epochs) else run
        found.append(
            Checkpoint(run, _epoch_in(match) if match else 0, path, name or "array", bool(match))
        )
    return found


def _matches(stems: list[str]) -> list[re.Match[str] | None]:
    matches = [next(filter(None, (form.search(stem) for form in _FORMS)), None) for stem in stems]
    loose = [None if match else _LOOSE_FORM.search(stem) for stem, match in zip(stems, matches)]
    rests = [(m.string[: m.start()], m.string[m.end(1) :]) if m else None for m in loose]
    return [
        match or (guess if guess and rests.count(rest) > 1 else None)
        for match, guess, rest in zip(matches, loose, rests)
    ]


def _epoch_in(match: re.Match[str]) -> int:
    text = match[1] if match.re.groups else match[0]
    if not re.fullmatch(r"[0-9]{1,18}", text or ""):
        raise ValueError(f"--epoch-regex finds {text!r} in {match.string}, which is no epoch")
    return int(text)
