"""The time of one `add_scalar`, with the file closed at the end."""

import functools
import sys
import tempfile

import mxhist

import tensorboardX

from timing import MXBOARD_PYTHON, best, elsewhere, row

CALLS = 10_000


def microseconds(make_writer):
    def once():
        with tempfile.TemporaryDirectory() as folder, make_writer(folder) as writer:
            for step in range(CALLS):
                writer.add_scalar("train/loss", 0.25, step)

    return best(once) / CALLS * 1e6


if sys.argv[1:] == ["mxboard"]:
    import mxboard

    print(microseconds(functools.partial(mxboard.SummaryWriter, verbose=False)))
else:
    old = elsewhere(__file__, "mxboard", python=MXBOARD_PYTHON)
    peer, ours = microseconds(tensorboardX.SummaryWriter), microseconds(mxhist.SummaryWriter)
    print("add_scalar")
    detail = f"{ours:.1f} us; tensorboardX {peer:.0f} us, mxboard {old:.0f} us"
    row("mxhist against tensorboardX", f"{peer / ours:.1f}x", ">= 8x", detail)
