"""A symbol's operators as layers, and the names under which MXNet's hooks report them."""

from __future__ import annotations

import json
import re
from typing import Any, Dict, Iterable, List, Mapping, Sequence, Tuple

import mxnet as mx

from ..interface import Layer, Names, Site

Entry = Tuple[int, int]  # A node's index, and one of its outputs.
#: For each reported name, the groups of sites that get one report each, in order.
Routes = Dict[bytes, List[Tuple[Site, ...]]]

_ACTIVATION_OPERATOR = re.compile(r"(?:_np[ix]_)?(relu|tanh|sigmoid)")
_RANDOM = re.compile(r"random|sample|shuffle|Custom|_npi_(normal|uniform|choice|multinomial)")
_RANDOM_IN_TRAINING = ("Dropout", "RNN", "LeakyReLU")


class Graph:
    """Nodes are numbered as in the symbol's JSON."""

    def __init__(self, symbol: Any) -> None:
        self.symbol = symbol
        internals = _classic(symbol).get_internals()
        description = _describe(internals)
        self.nodes: list[dict[str, Any]] = description["nodes"]
        #: The name of each variable and visible output. Masks and workspaces are not among them.
        self.outputs: dict[Entry, str] = {
            (head[0], head[1]): name
            for head, name in zip(description["heads"], internals.list_outputs())
        }

    def is_variable(self, node: int) -> bool:
        return self.nodes[node]["op"] == "null"

    def draws_random_numbers(self) -> bool:
        """Whether it does so even outside training."""
        return any(
            _RANDOM.search(node["op"]) or node.get("attrs", {}).get("mode") == "always"
            for node in self.nodes
        )

    def layers(
        self, nodes: Iterable[int] | None = None, parent: Names | None = None
    ) -> dict[Entry, Layer]:
        """Return a layer for each output of the operators, named within `parent` if given."""
        chosen = set(range(len(self.nodes)) if nodes is None else nodes)
        by_node: dict[int, list[int]] = {}
        for node, index in self.outputs:
            if node in chosen and not self.is_variable(node):
                by_node.setdefault(node, []).append(index)
        return {
            (node, index): self._layer(node, parent).output(index, len(indices))
            for node, indices in by_node.items()
            for index in indices
        }

    def users(self) -> dict[str, tuple[str, ...]]:
        """Return the names of the operators that take each variable."""
        users: dict[str, tuple[str, ...]] = {}
        for node in self.nodes:
            for source, *_ in node["inputs"]:
                if self.is_variable(source):
                    name = self.nodes[source]["name"]
                    users[name] = (*users.get(name, ()), node["name"])
        return users

    def locate(self, groups: Sequence[Sequence[Any]]) -> list[list[Entry]]:
        """Find symbols that share nodes with this graph. Others get numbers beyond its end."""
        symbols = [_classic(self.symbol), *(_classic(s) for group in groups for s in group)]
        heads = iter(_describe(mx.sym.Group(symbols))["heads"][len(symbols[0].list_outputs()) :])
        return [
            [tuple(next(heads)[:2]) for symbol in group for _ in symbol.list_outputs()]
            for group in groups
        ]

    def between(self, inputs: Sequence[Entry], outputs: Sequence[Entry]) -> set[int]:
        found: set[int] = set()
        pending, stop = [node for node, _ in outputs], {node for node, _ in inputs}
        while pending:
            node = pending.pop()
            if node < len(self.nodes) and node not in found and node not in stop:
                found.add(node)
                pending += [source for source, *_ in self.nodes[node]["inputs"]]
        return found

    def counterparts(self, other: Graph) -> dict[Entry, Entry]:
        """Match outputs with those of another trace: by position if possible, or else by name."""
        shapes = [[(node["op"], node["inputs"]) for node in graph.nodes] for graph in (self, other)]
        if shapes[0] == shapes[1]:
            return {entry: entry for entry in self.outputs}
        by_name = {name: entry for entry, name in other.outputs.items()}
        return {entry: by_name[name] for entry, name in self.outputs.items() if name in by_name}

    def numbered(self) -> Any:
        """Return a copy of the symbol whose operators' names start with `<index>|`."""
        description = _describe(self.symbol)
        for index, node in enumerate(description["nodes"]):
            if not self.is_variable(index):
                node["name"] = f"{index}|{node['name']}"
        symbol = mx.sym.load_json(json.dumps(description))
        return symbol if _classic(self.symbol) is self.symbol else symbol.as_np_ndarray()

    def routes(self, sites: Mapping[Entry, Site], numbered: bool) -> Routes:
        """MXNet computes equal operators once and reports one of them, which then serves all."""
        first_equal = self._first_equal_nodes()
        groups: dict[Entry, list[Entry]] = {}
        for node, index in sites:
            if not self.is_variable(node):
                groups.setdefault((first_equal[node], index), []).append((node, index))
        routes: Routes = {}
        for entries in groups.values():
            group, names = tuple(sites[entry] for entry in entries), set()
            for node, index in entries:
                number = f"{node}|" if numbered else ""
                # A CachedOp says `<node>_0` where the operator doesn't name its outputs.
                names.add(f"{number}{self.nodes[node]['name']}_{index}")
                names.add(number + self.outputs[node, index])
            for name in names:
                routes.setdefault(name.encode(), []).append(group)
        return routes

    def _first_equal_nodes(self) -> list[int]:
        first: list[int] = []
        seen: dict[str, int] = {}
        for index, node in enumerate(self.nodes):
            operator = node["op"]
            if operator in ("null", *_RANDOM_IN_TRAINING) or _RANDOM.search(operator):
                first.append(index)
                continue
            inputs = [(first[source], output) for source, output, *_ in node["inputs"]]
            what = json.dumps([operator, node.get("attrs"), inputs, node.get("subgraphs")])
            first.append(seen.setdefault(what, index))
        return first

    def _layer(self, index: int, parent: Names | None) -> Layer:
        node = self.nodes[index]
        names = Names(node["name"])
        if parent is not None and parent.name:
            owners = (parent.name, *parent.aliases, *parent.owners)
            names = Names(f"{parent.name}.{node['name']}", (node["name"],), owners)
        activation = activation_of(node["op"])
        if node["op"] == "Activation":
            activation = node["attrs"]["act_type"]
        axis = self._unit_axis(node) if activation else 1
        return Layer(names, node["op"], activation=activation, unit_axis=axis)

    def _unit_axis(self, node: dict[str, Any]) -> int:
        """Units are those of the nearest convolution or dense layer upstream."""
        while node["inputs"] and not node["op"].endswith(("onvolution", "FullyConnected")):
            node = self.nodes[node["inputs"][0][0]]
        is_last = node.get("attrs", {}).get("layout", "").endswith("C")
        return -1 if is_last or node["op"] == "FullyConnected" else 1


def activation_of(operator: str) -> str | None:
    match = _ACTIVATION_OPERATOR.fullmatch(operator)
    return match[1] if match else None


def _classic(symbol: Any) -> Any:
    return symbol.as_nd_ndarray() if isinstance(symbol, mx.sym.numpy._Symbol) else symbol


def _describe(symbol: Any) -> dict[str, Any]:
    return json.loads(_classic(symbol).tojson(remove_amp_cast=False))
