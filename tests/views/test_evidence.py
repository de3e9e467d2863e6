"""A click on a finding leads to what shows it, in Chromium."""

import mxhist

import pytest
from mxnet import autograd, gluon, metric, nd

from support import nets
from support.browser import wait_for
from support.page import errors, figure, is_usable, one, opened, settled, texts


def train(fault):
    net = nets.sequence(nets.nn.Dense(64, "relu"), nets.nn.Dense(3))
    net, trainer = nets.ready(net)
    net(nets.batch()[0])
    net[0].bias.data()[:] = -99 if fault == "dead" else 0
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    for step in range(30):
        x, y = nets.batch(step, size=32)
        with autograd.record():
            scores = net(x).softmax() if fault == "squashed" else net(x)
            value = loss(scores, nd.full(32, step // 5 % 3) if fault == "sorted" else y)
        value.backward()
        trainer.step(32)
        if step % 10 == 9:
            x, y = nets.batch(99, size=64)
            metric.Accuracy().update(y, net(x + 9 * (fault == "shifted")))


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for fault in ("dead", "shifted", "sorted", "squashed"):
        with pytest.warns(Warning), mxhist.autolog(folder / fault):
            train(fault)
    mxhist.report(folder).save(folder / "r.html")
    yield opened(browser, folder / "r.html")
    assert errors(browser) == []


def choose(page, title):
    button = page.find_element("xpath", f"//button[starts-with(b, '{title}')]")
    page.execute_script("arguments[0].scrollIntoView({block: 'start'})", button)
    button.click()
    return button


def panel(page):
    wait_for(page, "return document.querySelector('#shapes .js-plotly-plot')")
    return texts(settled(page), "#shapes h4")


def test_a_finding_on_the_loss_leads_to_its_chart(page):
    choose(page, "squashed output")
    assert is_usable(page, figure(page, "chart loss"))
    assert page.switch_to.active_element == figure(page, "chart loss")


def test_an_input_is_set_beside_that_of_the_evaluation_and_is_not_taken_for_a_layer(page):
    button = choose(page, "other inputs")
    assert panel(page)[:2] == ["Inputshifted", "Inputshifted/validation"]
    assert one(page, "#chosen").text == "the input 0"
    assert one(page, "#choice").get_attribute("value") == ""
    assert [is_usable(page, each) for each in (button, one(page, "#shapes .frame"))] == [True] * 2


def test_a_finding_on_the_labels_opens_their_histograms(page):
    choose(page, "sorted data")
    assert panel(page)[0] == "Labelsorted"


def test_dead_units_lead_to_their_map_and_the_layer_comes_before_the_input_of_its_name(page):
    choose(page, "dead relu")
    assert panel(page)[0].startswith("Activationdead")
    assert is_usable(page, figure(page, "map dead of dead"))


def test_what_was_judged_is_said_once_for_runs_that_share_it_after_all_findings(page):
    titles = texts(page, "#findings b")
    first = titles.index("Nothing else")
    assert set(titles[first:]) == {"Nothing else"}
    assert len(titles[first:]) < 4
