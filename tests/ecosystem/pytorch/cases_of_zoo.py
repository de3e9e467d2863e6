"""The model zoo's other families, translated block by block, with a fault in layer after layer."""

import copy
import functools

from mxhist import compare

import pytest
import torch
from ecosystem.pytorch import ported
from ecosystem.pytorch.ported import blamed
from mxnet import gluon
from mxnet.gluon import nn as g
from mxnet.gluon.model_zoo import vision
from torch import nn
from torch.nn import functional

IMAGES = ported.normal(2, 3, 64, 64)
#: So many layers of each net get a fault, one at a time.
FAULTS = 8


def without_head(net):
    return net.features[:-2]  # Its pool is made for larger images.


NETS = {
    "resnet_v2": lambda: vision.ResNetV2(vision.BasicBlockV2, [2, 2], [8, 8, 16], 10),
    "mobilenet_v2": lambda: vision.MobileNetV2(0.25, 10),
    "densenet": lambda: without_head(vision.DenseNet(8, 4, [3, 3])),
    "squeezenet": lambda: vision.SqueezeNet("1.1").features,
}


class Translated(nn.Module):
    """Its children have the names of the block's, but are declared backwards."""

    def __init__(self, block):
        super().__init__()
        self.kind, self.has_shortcut = type(block).__name__, getattr(block, "use_shortcut", False)
        for name, child in reversed(block._children.items()):
            self.add_module(name, translated(child))

    def forward(self, x):
        children = list(self.children())[::-1]
        if self.kind == "HybridConcurrent":
            return torch.cat([child(x) for child in children], 1)
        if self.kind == "BasicBlockV2":
            active = functional.relu(self.bn1(x), True)
            out = self.conv2(functional.relu(self.bn2(self.conv1(active)), True))
            return out + (self.downsample(active) if hasattr(self, "downsample") else x)
        out = x
        for child in children:
            out = child(out)
        return out + x if self.has_shortcut else out


def translated(block):
    options = getattr(block, "_kwargs", {})
    if isinstance(block, g.Conv2D):
        outputs, inputs, *_ = block.weight.shape
        groups, geometry = options["num_group"], [options[k] for k in ("kernel", "stride", "pad")]
        module = nn.Conv2d(inputs * groups, outputs, *geometry, 1, groups, block.bias is not None)
    elif isinstance(block, g.BatchNorm):
        module = nn.BatchNorm2d(block.gamma.shape[0])
    elif isinstance(block, g.Dense):
        module = nn.Linear(*block.weight.shape[::-1])
    elif isinstance(block, (g.MaxPool2D, g.AvgPool2D)):
        kind = nn.MaxPool2d if options["pool_type"] == "max" else nn.AvgPool2d
        geometry = [options[key] for key in ("kernel", "stride", "pad")]
        return kind(*geometry, ceil_mode=options["pooling_convention"] == "full")
    else:
        return {
            g.Activation: lambda: nn.ReLU(True),
            vision.mobilenet.RELU6: lambda: nn.ReLU6(True),
            g.GlobalAvgPool2D: lambda: nn.AdaptiveAvgPool2d(1),
            g.Flatten: nn.Flatten,
            g.Dropout: nn.Dropout,
            gluon.contrib.nn.Identity: nn.Identity,
        }.get(type(block), lambda: Translated(block))()
    ported.copy_layer(block, module)
    if options.get("fix_gamma"):
        nn.init.ones_(module.weight).requires_grad_(False)
        module.bias.requires_grad_(False)
    return module


@functools.cache
def pair(name, is_fresh):
    net = ported.initialized(NETS[name](), IMAGES, is_fresh=is_fresh)
    return net, translated(net)


@pytest.mark.parametrize("is_fresh", [False, True])
@pytest.mark.parametrize("name", NETS)
def test_each_layer_finds_its_own_translation(name, is_fresh):
    for train in (False, True):
        result = compare(*pair(name, is_fresh), IMAGES, train=train)
        assert blamed(result) is None
        for each in result.layers:
            if each.name.endswith("weight"):
                assert each.other_name == each.name


def spoil(port, name):
    """Return the kind and the name of what should be blamed."""
    module = port.get_submodule(name)
    if isinstance(module, (nn.Conv2d, nn.Linear)):
        module.reset_parameters()
        return "parameter", f"{name}.weight"
    if isinstance(module, nn.BatchNorm2d):
        module.eps = 0.1
    elif isinstance(module, (nn.ReLU, nn.ReLU6)):
        port.set_submodule(name, nn.Softplus())
    else:
        port.set_submodule(name, nn.LPPool2d(2, module.kernel_size, module.stride, True))
    return "activation", name


@pytest.mark.parametrize("is_fresh", [False, True])
@pytest.mark.parametrize("name", NETS)
def test_a_fault_is_blamed_on_its_layer(name, is_fresh):
    net, port = pair(name, is_fresh)
    kinds = (nn.Conv2d, nn.Linear, nn.BatchNorm2d, nn.ReLU, nn.ReLU6, nn.AvgPool2d)
    names = [path for path, module in port.named_modules() if isinstance(module, kinds)]
    for path in names[:: len(names) // FAULTS | 1]:
        expected = spoil(wrong := copy.deepcopy(port), path)
        assert blamed(compare(net, wrong, IMAGES)) == expected
