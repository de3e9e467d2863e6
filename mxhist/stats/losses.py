"""Measures what a loss was given, and what its own formula makes of that."""

from __future__ import annotations

import math
from typing import Any, Callable, Mapping

import numpy as np

from ..models.events import LossCall
from .batches import class_counts, finite, leak_of, spread_of
from .task import Loss

#: The formulas are applied to the first examples, up to so many predicted values.
_MOST_VALUES = 1 << 21
_SUM_TOLERANCE = 0.01  # Wide enough for float16.
_SMALLEST_PROBABILITY = 1e-12
_MOST_OPERATORS = 32


def described(call: LossCall, inputs: Mapping[str, np.ndarray]) -> Loss:
    """`inputs` are the net's, or their first rows."""
    prediction = call.prediction.numpy()
    result = None if call.result is None else call.result.numpy()
    loss = Loss(
        call.name,
        call.family,
        {
            name: finite(value) if isinstance(value, float) else value
            for name, value in call.options.items()
        },
        prediction.shape,
        spread_of(prediction),
        result_shape=None if result is None else result.shape,
        result_mean=None if result is None else spread_of(result).mean,
        operators_before=call.operators_before and call.operators_before[-_MOST_OPERATORS:],
        width=prediction.shape[-1] if prediction.ndim else None,
    )
    if call.label is None:
        return loss
    label = call.label.numpy()
    with np.errstate(all="ignore"):
        figures = _figures(call, prediction, label)
        return loss._replace(label_shape=label.shape, leak=leak_of(inputs, label), **figures)


def mean_of(call: LossCall) -> float | None:
    """Return the formula's mean, for a loss operator, which computes only its gradient."""
    if call.label is None:
        return None
    with np.errstate(all="ignore"):
        return _figures(call, call.prediction.numpy(), call.label.numpy()).get("mean")


def _figures(call: LossCall, prediction: np.ndarray, label: np.ndarray) -> dict[str, Any]:
    weights = None if call.sample_weight is None else call.sample_weight.numpy()
    if call.family in ("softmax", "kl", "svm") and prediction.ndim and prediction.size:
        return _of_classes(call, prediction, label, weights)
    if call.family in _FORMULAS and prediction.size and label.size == prediction.size:
        return _of_elements(call, np.atleast_1d(prediction), label, weights)
    return _of_labels(label)


def _of_labels(labels: np.ndarray, is_outside: np.ndarray | None = None) -> dict[str, Any]:
    if not labels.size:
        return {"label": spread_of(labels)}
    return {
        "label": spread_of(labels),
        "labels_are_whole": not (np.floor(labels.astype(np.float64)) < labels).any(),
        "out_of_range": None if is_outside is None else float(is_outside.mean()),
    }


def _unmasked(weights: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    """Return which of the values that a loss of this shape has are given any weight."""
    if weights is not None:
        padded = weights.reshape(weights.shape + (1,) * (len(shape) - weights.ndim))
        if padded.ndim == len(shape) and all(n in (1, m) for n, m in zip(padded.shape, shape)):
            return np.broadcast_to(padded != 0, shape)
    return np.ones(shape, bool)


def _of_classes(
    call: LossCall, prediction: np.ndarray, label: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    options = call.options
    axis = options.get("axis", -1)
    if options.get("multi_output"):
        axis = 1
    elif options.get("is_output") and not options.get("preserve_shape"):
        prediction = prediction.reshape(len(prediction), -1)
    scores = np.atleast_2d(np.moveaxis(prediction, axis, -1))
    width, places = scores.shape[-1], math.prod(scores.shape[:-1])
    loss_shape = list(prediction.shape)
    loss_shape[axis] = 1
    is_used = _unmasked(weights, tuple(loss_shape)).reshape(-1)
    is_sparse = options.get("sparse_label", call.family != "kl" and label.size == places)
    if label.size != (places if is_sparse else prediction.size):
        return {**_of_labels(label), "width": width}

    examples = max(_MOST_VALUES // scores[0].size, 1)
    few = scores[:examples].reshape(-1, width).astype(np.float64)
    figures = {"width": width, **_sums_to_one(few)}
    if is_sparse:
        classes = label.reshape(-1)
        if options.get("use_ignore"):
            is_used = is_used & (classes != options.get("ignore_label", -1))
        used = classes[is_used]
        figures.update(_of_labels(used, ~((used >= 0) & (used < width))))
        targets = None
    else:
        rows = np.moveaxis(label.reshape(prediction.shape), axis, -1).reshape(-1, width)
        classes, used = rows.argmax(axis=1), rows[is_used]
        figures.update(_of_labels(used, ~((used >= 0) & (used <= 1))))
        figures["label_sums"] = spread_of(used.sum(axis=1, dtype=np.float64))
        targets = rows[: len(few)][is_used[: len(few)]].astype(np.float64)
    figures["label_counts"] = class_counts(classes[is_used])
    is_scored = is_used[: len(few)]
    if is_scored.any():
        figures.update(_scored(call, few[is_scored], classes[: len(few)][is_scored], targets))
    return figures


def _scored(
    call: LossCall, scores: np.ndarray, classes: np.ndarray, targets: np.ndarray | None
) -> dict[str, Any]:
    """`targets` are dense labels. Sparse ones that are out of range are clipped, as by MXNet."""
    predicted = scores.argmax(axis=1)
    figures = {
        "predicted_counts": class_counts(predicted),
        "accuracy": float(np.mean(predicted == classes)),
    }
    if call.family == "svm":
        return figures
    logs = scores
    if call.options.get("is_output"):
        logs = np.log(np.maximum(scores, _SMALLEST_PROBABILITY))
    elif not call.options.get("from_logits"):
        logs = scores - scores.max(axis=1, keepdims=True)
        logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    if targets is None:
        picked = np.nan_to_num(classes).clip(0, scores.shape[1] - 1).astype(np.intp)
        mean, shares = -logs[np.arange(len(logs)), picked].mean(), np.bincount(picked) / len(picked)
    else:
        mean, shares = -(targets * logs).sum(axis=1).mean(), targets.mean(axis=0)
    constant = -(shares * _log(shares / shares.sum())).sum()
    if call.family == "kl" and targets is not None:
        entropy = -(targets * _log(targets)).sum(axis=1).mean()
        mean, constant = mean - entropy, constant - entropy
    return {**figures, "mean": finite(mean), "constant_mean": finite(constant)}


def _sums_to_one(rows: np.ndarray) -> dict[str, bool]:
    def is_one(sums: np.ndarray) -> bool:
        return bool((np.abs(sums - 1) < _SUM_TOLERANCE).all())

    return {
        "sums_to_one": bool(rows.min() >= 0) and is_one(rows.sum(axis=-1)),
        "exponentials_sum_to_one": bool(rows.max() <= 0) and is_one(np.exp(rows).sum(axis=-1)),
    }


def _of_elements(
    call: LossCall, prediction: np.ndarray, label: np.ndarray, weights: np.ndarray | None
) -> dict[str, Any]:
    """For the losses that give the labels the prediction's shape, and compare place by place."""
    family, options, label = call.family, call.options, label.reshape(prediction.shape)
    is_used = _unmasked(weights, prediction.shape)
    is_signed = "hinge" in family or options.get("label_format") == "signed"
    used = label[is_used]
    figures = _of_labels(used, _is_outside(family, used, is_signed))

    examples = max(_MOST_VALUES // prediction[0].size, 1)
    few, targets = prediction[:examples].astype(np.float64), label[:examples].astype(np.float64)
    is_used = is_used[:examples]
    if few.ndim > 1:
        figures.update(_sums_to_one(few), label_sums=spread_of(targets.sum(axis=-1)))
    if not is_used.any():
        return figures
    if family == "sigmoid":
        is_probability = options.get("from_sigmoid") or options.get("is_output")
        few = few if is_probability else 1 / (1 + np.exp(-few))
        targets = (targets + 1) / 2 if is_signed else targets
    elif family == "poisson" and options.get("from_logits"):
        few = np.exp(few)
    if (family == "sigmoid" or is_signed) and few[0].size == 1:
        middle = 0.5 if family == "sigmoid" else 0
        predicted, classes = few[is_used] > middle, targets[is_used] > middle
        figures.update(
            label_counts=class_counts(classes),
            predicted_counts=class_counts(predicted),
            accuracy=float(np.mean(predicted == classes)),
        )
    formula = _FORMULAS[family]
    constants = _constants_to_try(targets, is_used, options)
    figures["mean"] = finite(formula(few, targets, options)[is_used].mean())
    totals = [
        np.where(is_used, formula(each, targets, options), 0).sum(axis=0) for each in constants
    ]
    figures["constant_mean"] = finite(np.fmin.reduce(totals).sum() / is_used.sum())
    return figures


def _is_outside(family: str, labels: np.ndarray, is_signed: bool) -> np.ndarray | None:
    if is_signed:
        return np.abs(labels) != 1
    if family == "sigmoid":
        return ~((labels >= 0) & (labels <= 1))
    return ~(labels >= 0) if family == "poisson" else None


def _constants_to_try(
    targets: np.ndarray, is_used: np.ndarray, options: Mapping[str, Any]
) -> list[np.ndarray]:
    """One of these is each output's best. Huber's is only near the mean or the median."""
    counts = is_used.sum(axis=0)
    mean = np.where(is_used, targets, 0).sum(axis=0) / np.maximum(counts, 1)
    ordered = np.sort(np.where(is_used, targets, np.inf), axis=0)
    median = np.take_along_axis(ordered, np.expand_dims(counts // 2, 0), axis=0)[0]
    return [options.get("margin", 1) * each for each in (mean, median)]


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities + _SMALLEST_PROBABILITY)


def _huber(prediction: np.ndarray, label: np.ndarray, options: Mapping[str, Any]) -> np.ndarray:
    error, rho = np.abs(label - prediction), options.get("rho", 1)
    return np.where(error > rho, error - rho / 2, error**2 / (2 * rho))


def _hinge(prediction: np.ndarray, label: np.ndarray, options: Mapping[str, Any]) -> np.ndarray:
    return np.maximum(options.get("margin", 1) - prediction * label, 0)


#: Of the prediction, the label and the options. A prediction is a probability or a rate by now.
_FORMULAS: dict[str, Callable[[np.ndarray, np.ndarray, Mapping[str, Any]], np.ndarray]] = {
    "l2": lambda prediction, label, _: (label - prediction) ** 2 / 2,
    "l1": lambda prediction, label, _: np.abs(label - prediction),
    "huber": _huber,
    "hinge": _hinge,
    "squared_hinge": lambda *arguments: _hinge(*arguments) ** 2,
    "sigmoid": lambda chance, label, _: -label * _log(chance) - (1 - label) * _log(1 - chance),
    "poisson": lambda rate, label, _: rate - label * _log(rate),
}
