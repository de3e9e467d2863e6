"""Each condition of each rule and cause, from both sides. support/tables.py has the notation.

An entry gives a run that shows the symptom, and then changes to that run: with `+` it still shows,
and with `-` it does not.
"""

from mxhist.health import causes, symptoms
from mxhist.health.checkup import Checkup
from mxhist.health.spikes import Spikes

import pytest

from support.tables import evidence, made_up

NORMALIZED, STUCK = "role:1.gamma=scale", "loss=2.3,2.3"
RUNNING = "role:1.m=statistic role:1.v=statistic"
DEEP = " ".join(f"role:{n}.weight=weight" for n in range(3, 7))
SYMPTOMS = f"""
heavy_dropout setting.dropout:a=0.85
    - setting.dropout:a=0.84
    + setting.dropout:a=0.75 setting.dropout:b=0.75
    - setting.dropout:a=0.84 setting.dropout:b=0.74
    + setting.dropout:a=0.75 loss=2.3,1.2 steps=0,1,50
    - setting.dropout:a=0.74 loss=2.3,1.2
    - setting.dropout:a=0.75 loss=2.3,1.1
    - setting.dropout:a=0.75 loss=2.3,1.2 steps=0,1,49
identical_units std:1.weight@0=0 parameter.identical_rows:1.weight=1
    - std:1.weight@0=0.1
    - parameter.identical_rows=-
    - steps=0,1
    - gradient:1.weight=0
    - rate:1.weight=0
identical_units std@0=0 steps=0,1
    - std:2.weight@0=0.1
    + std:0.weight=-
    - std:[01].weight=-
update_too_large ratio:1.weight=0.51 size:1.weight=0.6
    - ratio:1.weight=0.5 size:1.weight=9
    - size:1.weight=0.58
    - {NORMALIZED}
    + {NORMALIZED} ratio:2.weight=0.51 size:2.weight=0.6
    + {NORMALIZED} steps=0,1 size:1.weight@1=9.1
    - {NORMALIZED} steps=0,1 size:1.weight@1=9
    - {NORMALIZED} size:1.weight@100=9.1
exploding_gradient norm@100=1001 ratio:0.weight=0.11
    - norm@100=1000
    - ratio:0.weight=0.1
    + ratio=-
    + norm@1=0.1 norm@100=101
    - norm@1=0.01 norm@100=100
    - norm@1=0
    + norm=1.1e10
    - norm=1e10
exploding_gradient steps=0,1 norm=101 size=0.51 ratio=0.0031
    - size=0.5
    - ratio=0.003
    - steps=0,1,100
    + fan=- size=0.91
    - fan=- size=0.9
dead_relu activation.dead:1=0.9
    - activation.dead:1=0.89
    + outputs:1=256 rows:1=8
    - outputs:1=255
    - rows:1=7
    + rows=-
    + rows:1=1 activation.dead:1=1
    + activation.dead=- activation.dead:2=0.9
saturated role:1=tanh activation.saturated:1=0.9
    - activation.saturated:1=0.89
    - activation.saturated=- role:2=tanh activation.saturated:2=1
    + loss=2.3,1.2
    - loss=2.3,1.1
    - role:1=sigmoid
    + role:1=sigmoid steps=0,1
    + role:1=sigmoid loss=2.3,1.75 steps=0,1,50
    - role:1=sigmoid loss=2.3,1.7
    - role:1=sigmoid loss=2.3,1.75 steps=0,1,49
large_output steps=0,1 result=15.1
    - result=15
    - steps=0,1,2
loss_rising loss=2,20 ratio=0.001
    - loss=2,19.9
    - ratio=0.0009
    - loss=-
    - loss=- val_loss=2,20
    + loss=- d_loss=2,20
    - loss=- d_loss=2,20 g_loss=2,20
    + d_loss=2,2
    + begins=10
    - begins=11
    - loss=0,20
    + loss=0.5,5
underflow gradient.zeros:0.weight=0.51 gradient.stored:0.weight=5.9e-5
    - gradient.zeros=0.5
    - gradient.stored=6e-5
    + gradient.zeros:1.weight=0
    - gradient.zeros:1.weight=0 gradient.zeros:2.weight=0
    - steps=0,1
    + loss=2.3,1.2
    - loss=2.3,1.1
vanishing_gradient gradient:[01].weight=9e-7 spread=0.029 steps=0,1
    - gradient:1.weight=1.1e-6
    - gradient:0.weight=0
    - values:1.weight=8192
    - gradient=9e-7 gradient:0.weight=0.01
    + gradient=9e-5 gradient:2.weight=9
    - gradient=1e-4 gradient:2.weight=9
    - spread=0.03
    - result=0.14
    + result=0 spread=0.0019
    - result=0 spread=0.002
    - spread=-
    + spread=- steps=0,1,50
    - spread=0.5 steps=0,1,50
vanishing_gradient gradient=0.005 gradient:[01].weight=4.9e-5 spread=0.029 steps=0,1,50
    - gradient:1.weight=5.1e-5
    - steps=0,1,49
    - spread=-
    + loss=2.3,1.85
    - loss=2.3,1.8
constant_output spread=0.029 loss=2.3,1.85 steps=0,1,50
    - spread=0.03
    - loss=2.3,1.8
    - steps=0,1,49
    - loss=-
    + loss=- spread=0.0019
    - loss=- spread=0.002
    + loss=- accuracy=0.1,0.27
    - loss=- accuracy=0.1,0.29
    - loss=- accuracy=0.1,0.1 width=1
    - loss=- accuracy=0.1,0.1 train-accuracy=0.1,0.1
no_gradient gradient:1.weight=0 steps=0,1,10
    - steps=0,1,9
    - steps=0,10
    - gradient:1.weight@1=1e-9
    - gradient=0
    - outputs:1=-
    + outputs:1=- outputs:1/0=9
    - rate:1.weight=0
no_gradient setting.unregistered:hidden=0 steps=0,1
shrinking_weights size@100=0.012
    - size@100=0.013
    - {NORMALIZED}
    + {NORMALIZED} loss=2.3,1.2
    - loss=2.3,1.1
    - size@0=0.025 size@100=0.001
    + size@0=0.026 size@100=0.001
shrinking_weights size=0.087 size@0=0.125 model.weight_decay=0.02
    - size@100=0.088
    - model.weight_decay=0.019
    - model.weight_decay=-
    - steps=0,1,99
    - {NORMALIZED}
    + {NORMALIZED} loss=2.3,0.5
    - loss=2.3,0.4
rate_collapse rate=0.0009 rate@1=0.1 steps=0,1,100,200
    - rate@100=0.0011
    - steps=0,1,100,199
    - steps=0,1,101,300
    + steps=0,1,101,300 loss=2.3,0.95
    - loss=2.3,0.9
    - std:0.bias=0.1
    + std:0.bias=0.1 rate:0.bias=0
    + steps=0,1,10,50
    - steps=0,1,10,49
    - steps=0,1,10,100,150 rate@100=0.1
squashed_output setting.squashed:1=1 steps=0,1
squashed_output loss=2.3,1.5 low=0 high=1 result.entropy=1.24 steps=0,1,50
    - result.entropy=1.26
    - result.entropy=0 loss=2.3,1.45
    - low=-0.01
    - steps=0,1,49
    + loss=2.3,2.5
    - loss=2.3,2.55
    + loss=2.75,1.5
    - loss=2.8,1.5
    - loss=1.8,1.5
    + width=2 loss=0.69,0.6 result.entropy=0.1
squashed_output loss=2.3,1.5 low=0.01 high=1
    - high=1.01
    - low=0
    - loss=2.3,1.45
    - steps=0,1,99
    - width=2 loss=0.69,0.6
    + width=3 loss=1.1,0.6
squashed_output loss=2.3,1.5 low=0 result.dead=0.1
    - result.dead@1=0
    - result.dead@100=0
batch_statistics role:1=batch_norm rows:1=1
    - rows:1=2
    - role:1=relu
    - setting.global_statistics:1=1
batch_statistics {RUNNING} mean:1.m=0 mean:1.v=1 deviation:0=2 steps=0,200
    - steps=0,199
    - deviation:0=1.99
    + deviation:0=0.5
    - deviation:0=0.51
    + mean:1.v=0.71 mean:1.m=-0.09
    + mean:1.v=1.29
    - mean:1.v=0.7
    - mean:1.v=1.3
    - mean:1.m=-0.1
    - gradient:1.weight=0
    - std:0.bias=0.1
update_too_small ratio=9e-9 std:0.bias=0.1 steps=0,1,2
    - ratio:0.weight@2=1e-8
    - ratio@1=1e-8
    - rate@1=0.01
    - steps=0,1
    - gradient=0
update_too_small ratio=2.9e-5 steps=0,1,50
    - ratio@1=3e-5
    - steps=0,1,49
    - std:0.bias=0.1
    + std:0.bias=0.1 loss=2.3,2.1
    - loss=2.3,2.05
update_too_small ratio=9e-4 steps=0,1,200 loss=2.3,2.1
    - ratio=1e-3
    - steps=0,1,199
    - loss=2.3,2.05
    - loss=-
stalled loss=2.3,1.75
    - loss=2.3,1.7
    - steps=0,1,99
    - std:0.bias=0.1
    - std:*.bias=-
"""
CAUSES = f"""
large_inputs input=10 activation:0=3.1
    - input=9.9
    - input@1=1
    + steps=100
    - activation:0=3 activation:1=9
    + activation=-
    + activation:0=1 activation.saturated:0=0.51
    - activation:0=1 activation.saturated:0=0.5
    - role:1=batch_norm
    + role:2=batch_norm
    - role:0.weight=embedding
small_inputs input=0.019
    - input=0.02
    - input=0
    - input:y=1
large_weights size:1.weight@0=0.5
    - size:1.weight@0=0.49
    + fan=- size:1.weight@0=0.91
    - fan=- size:1.weight@0=0.9
small_weights size@0=0.037
    - size@0=0.038
    - size@0=0
    - fan:0.weight=-
    - {NORMALIZED}
negative_biases mean:1.bias@0=-0.5
    - mean:1.bias@0=-0.49
depth role:0=sigmoid role:1=sigmoid role:2=sigmoid
    - role:2=tanh
depth {DEEP} role:7.weight=weight
    - role:7.weight=other
    - {NORMALIZED}
high_rate size:1.weight@100=0.38
    - size:1.weight@100=0.375
high_rate ratio@1=0.11
    - ratio@1=0.1
    - size=0.025
    + size=0.026
    + fan=-
float16 dtype:1=float16
    - dtype:1=float32
"""
NON_FINITE = """
non_finite gradient.non_finite:1.weight=1
non_finite parameter.non_finite:1.weight=1
non_finite norm=nan
    - norm=inf
non_finite activation.non_finite:1=1 norm=inf
    - norm=1
    - norm=-
    + norm=- activation.nan:1=1
    + norm=- outputs:1=-
non_finite input.non_finite:x=1 norm=inf
    - norm=1
"""


def cases(text):
    for line in text.strip().splitlines():
        if line[0] != " ":
            name, _, base = line.partition(" ")
            yield name, base, True
        else:
            yield name, f"{base} {line[6:]}", line[4] == "+"


def test_the_run_that_all_cases_start_from_shows_nothing():
    for text in ("", "steps=0,1", "steps=0,1,1000 loss=2.3,0.1"):
        assert [rule.__name__ for rule in symptoms.RULES if rule(evidence(text))] == []
    assert {name for name, *_ in cases(SYMPTOMS)} == {rule.__name__ for rule in symptoms.RULES}


@pytest.mark.parametrize(("kind", "run", "shows"), list(cases(SYMPTOMS + NON_FINITE.lstrip())))
def test_a_symptom(kind, run, shows):
    found = getattr(symptoms, kind)(evidence(run).now if kind == "non_finite" else evidence(run))
    assert (found and found.kind) == (kind if shows else None)


@pytest.mark.parametrize(("name", "run", "holds"), list(cases(CAUSES)))
def test_a_cause(name, run, holds):
    assert (getattr(causes, name)(evidence(run)) is not None) == holds


@pytest.mark.parametrize(
    ("kind", "run", "name", "value"),
    [
        ("exploding_gradient", "norm@100=2000 ratio=0.2 gradient:1.weight=5", "1.weight", 2000),
        ("constant_output", "spread=0.001 role:2=loss", "1", 0.001),
        ("shrinking_weights", "size@100=0.01 size:0.weight@100=0.1", "1.weight", 0.08),
    ],
)
def test_where_a_symptom_points(kind, run, name, value):
    assert getattr(symptoms, kind)(evidence(run))[1:3] == (name, pytest.approx(value))


@pytest.mark.parametrize(
    ("change", "is_unusual"),
    [
        ("input@100=3", True),
        ("input@100=2.9", False),
        ("input@100=0.1", True),
        ("input@100=0.11", False),
        ("peak@100=31", True),
        ("peak@100=30", False),
        ("input.min:x@100=-31", True),
        ("input.non_finite:x@100=1", True),
        ("input.non_finite:x=1", False),
        ("input@1=0", False),
    ],
)
def test_unusual_inputs(change, is_unusual):
    run = evidence(change)
    assert (run.unusual_input(run.now, run.first) is not None) == is_unusual


@pytest.mark.parametrize(
    ("run", "story"),
    [
        ("result=20", []),
        ("result=20 input=50 activation=9", [("large_output", "2", 1, "input_scale")]),
        ("result=20 size=0.6", [("large_output", "2", 1, "initialization")]),
        ("activation.dead:1=1", [("dead_relu", "1", 1, None)]),
        ("activation.dead:1=1 loss=1,10", [("dead_relu", "1", 1, None)]),
        ("activation.dead:1=1 mean=-1 loss=1,10", [("dead_relu", "1", 1, "initialization")]),
        (
            "activation.dead:1=1 setting.dropout:d@100=0.9",
            [("dead_relu", "1", 1, None), ("heavy_dropout", "d", 100, "dropout")],
        ),
        ("setting.dropout:d=0.9 activation.dead:1=1", [("heavy_dropout", "d", 1, "dropout")]),
        ("role:1=sigmoid activation.saturated:1=1", []),
        (f"role:1=sigmoid activation.saturated:1=1 {STUCK}", [("saturated", "1", 100, None)]),
        (f"{STUCK}", []),
        (f"{STUCK} input=0.01", [("stalled", "loss", 100, "input_scale")]),
        ("ratio=1e-9", [("update_too_small", "0.weight", 100, "rate_too_low")]),
        ("ratio=1e-9 dtype:1=float16", [("update_too_small", "0.weight", 100, "precision")]),
        ("norm=nan activation.dead:1=1", [("non_finite", "gradient_norm", 1, "numerics")]),
        ("norm@100=nan steps=0,1,100,200", [("non_finite", "gradient_norm", 100, None)]),
        ("norm@100=nan input@100=99", [("non_finite", "gradient_norm", 100, "bad_batch")]),
    ],
)
def test_one_fault_gives_one_story(run, story):
    tables, metrics = made_up(run)
    checkup = Checkup(lambda: metrics)
    told = [finding for table in tables for finding in checkup.add(table)]
    assert [(each.kind, each.name, each.step, each.cause) for each in told] == story


NOISY = [0.001, 0.01, 0.1, 1] * 5


@pytest.mark.parametrize(
    ("norms", "begins"),
    [
        ([1] * 10 + [6.1], [10]),
        ([1] * 10 + [6], []),
        ([1] * 9 + [100], []),
        ([1] * 9 + [0, 100], []),
        ([1] * 10 + [9] + [1] * 4 + [9], [10]),
        ([1] * 10 + [9] + [2.9] * 5 + [9], [10, 16]),
        ([1] * 10 + [9] + [3] * 5 + [9], [10]),
        ([1] * 10 + [9] * 50 + [55], [10, 60]),
        ([1] * 10 + [9] * 49 + [55], [10]),
        ([50] + [1] * 99 + [9], []),
        ([50] + [1] * 100 + [9], [101]),
        ([*NOISY, 3e4], []),
        ([*NOISY, 4e4], [20]),
        ([1e5, *NOISY * 5, 2.9e5], []),
        ([1e5, *NOISY * 5, 3.1e5], [101]),
    ],
)
def test_where_an_episode_of_spikes_begins(norms, begins):
    spikes = Spikes()
    assert [at for at, norm in enumerate(norms) if spikes.begins(norm)] == begins
