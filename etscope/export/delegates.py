"""The ahead-of-time half of the delegate interface."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from etscope.etrecord.graph import Graph, Node
from etscope.extensions.backend_rules import BackendBase, Option


@dataclass
class Region:
    """A graph with its weights: a whole method, or one partition of it.

    Args:
        graph: The nodes, with the graph's inputs and outputs.
        weights: The tensors behind those of its inputs that never change, by value name.
    """

    graph: Graph
    weights: dict[str, torch.Tensor]


@dataclass
class Preprocessed:
    """One partition, compiled.

    Args:
        payload: Bytes that the program stores, and that the Backend gets when the method loads.
        handles: For each name or number that the Backend will log an event under, the debug handles (`node.handle`)
            of the nodes that the event covers, its own op first. These give the event its layer.
    """

    payload: bytes
    handles: Mapping[Any, Sequence[int]] = field(default_factory=dict)


class Lowering(BackendBase):
    """Chooses the nodes that a backend will run, and compiles them. Pass a subclass in `lower`'s `backends`.

    Attributes:
        id: The delegate's name in programs. The Backend with this id runs the result.
        name: Its name in `backends` and `backend_options`.
        options: The options that it takes, by name.
    """

    part: ClassVar[str] = "lowering"
    id: ClassVar[str]
    name: ClassVar[str]
    options: ClassVar[Mapping[str, Option]] = {}

    @abstractmethod
    def partition(self, model: Region, nodes: Sequence[Node], options: Mapping[str, Any]) -> Mapping[Node, str | None]:
        """Choose nodes, once for each method. etscope groups those that are taken into partitions.

        Args:
            model: The whole method.
            nodes: The nodes on offer: all but control flow and those that an earlier backend took.
            options: The value of each of the class's `options`, with defaults filled in.

        Returns:
            For each node, None to take it, or the reason not to. A node that is left out is "not supported".
        """

    @abstractmethod
    def preprocess(self, region: Region, options: Mapping[str, Any]) -> Preprocessed:
        """Compile one partition.

        Args:
            region: The partition. At run time the Backend gets its `user_input` ports, in order, and none of its
                weights, so the payload must hold those.
            options: The value of each of the class's `options`, with defaults filled in.
        """
