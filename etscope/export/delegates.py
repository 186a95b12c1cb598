"""The ahead-of-time half of the delegate interface."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from etscope.etrecord.graph import Graph, Node
from etscope.extensions.backend_rules import Final, Option


@dataclass
class Region:
    """A graph, and the tensors behind those of its inputs that never change, by value name."""

    graph: Graph
    weights: dict[str, torch.Tensor]


@dataclass
class Preprocessed:
    payload: bytes
    handles: Mapping[Any, Sequence[int]] = field(
        default_factory=dict
    )  # Each event id's debug handles, its own op first.


class Lowering(Final):
    """Chooses the nodes that a backend will run, and compiles them."""

    part: ClassVar[str] = "lowering"
    id: ClassVar[str]  # As programs store it; the Backend with this id runs the result.
    name: ClassVar[str]  # As `backends` and `backend_options` name it.
    options: ClassVar[Mapping[str, Option]] = {}

    @abstractmethod
    def partition(self, model: Region, nodes: Sequence[Node], options: Mapping[str, Any]) -> Mapping[Node, str | None]:
        """For each of `nodes`, which no earlier backend took: None to take it, or the reason not to."""

    @abstractmethod
    def preprocess(self, region: Region, options: Mapping[str, Any]) -> Preprocessed:
        """Compile one partition. At run time the backend gets its `user_input` ports, in order."""
