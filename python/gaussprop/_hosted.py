"""What the adapters for PyTorch, JAX and CasADi share.

A host's program may outlive its models, or run in another process. So it holds each call as plain
data: an `Operation` for what to compute, and a `Message` for each piece. The core's side of both is
in cpp/interfaces/hosts.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from gaussprop import _core
from gaussprop._integers import integer
from gaussprop._names import Names, gaussian_by_name
from gaussprop.dynamics._arguments import Loop, ModelError, is_persistent
from gaussprop.gp import GaussianProcess
from gaussprop.pieces import Piece
from gaussprop.pieces._piece import core_of
from gaussprop.pieces._wiring import Core

Model: TypeAlias = Piece | GaussianProcess
Shape: TypeAlias = tuple[int, ...]

ARGUMENTS = "mean", "cov", "controls", "parameters"
PRECISIONS = "float64", "float32", "float16", "bfloat16"
DIGEST_SIZE = hashlib.sha256().digest_size


class Operation(NamedTuple):
    """A function of arrays that all have the same batch axes.

    `words` says which, as in "rollout float32 noise vjp". They are listed in
    cpp/interfaces/hosts/operation.hpp. `outputs` is the model's E.
    """

    words: str
    outputs: int

    def has(self, word: str) -> bool:
        return word in self.words

    def plus(self, word: str) -> "Operation":
        return Operation(f"{self.words} {word}", self.outputs)

    @property
    def n_arguments(self) -> int:
        """How many of `ARGUMENTS` it takes. A vjp takes its cotangents after them."""
        return 2 if self.has("propagate") else len(ARGUMENTS)

    def result_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        """The shapes of the results, given those of the arguments."""
        shapes, batch, E = shapes[: self.n_arguments], shapes[0][:-1], self.outputs
        if self.has("vjp"):
            return list(shapes)
        items: list[Shape] = [()]
        if self.has("propagate"):
            items = [(E,), (E, E), (shapes[0][-1], E)]
        elif self.has("rollout"):
            rows = shapes[2][-2] + 1
            items = [(rows, E), (rows, E, E)]
        if self.has("jacobians"):
            items += [(*item, *shape[len(batch) :]) for item in items for shape in shapes]
        return [(*batch, *item) for item in items]


class Message(bytearray):
    """A piece as bytes: a digest, and then its file. The digest finds the piece while this lives.

    A piece that holds a `CustomPiece` has no file, and a random digest.
    """

    jax_array: Any = None
    """The same bytes on JAX's device, once it has needed them."""

    def __init__(self, piece: Core) -> None:
        contents = b"" if piece.holds_custom else piece.to_record().encode()
        digest = hashlib.sha256(contents).digest() if contents else os.urandom(DIGEST_SIZE)
        super().__init__(digest + contents)
        self._registration = _core.hosts.register_piece(digest, piece)


# For each model, a message for each order of its columns that has been asked for.
_messages: WeakKeyDictionary[Model, dict[tuple[Names, ...], Message]] = WeakKeyDictionary()


def message_of(model: Model, reordered: Core | None = None) -> Message:
    """The message of `model`, or of the piece that is `model` with its columns `reordered`."""
    names = None if reordered is None else reordered.names
    key = () if names is None else (tuple(names.inputs), tuple(names.outputs))
    if (message := _messages.get(model, {}).get(key)) is None:
        piece = reordered or core_of(model, "model")
        message = Message(piece)
        # The message of a custom piece refers to that piece, which could then never be collected.
        if not piece.holds_custom:
            _messages.setdefault(model, {})[key] = message
    return message


def require_fixed(model: Any, name: str) -> None:
    """Refuses a model that can change, as a host may use it long after the call."""
    if model is not None and _core.online.follows_updates(core_of(model, name)):
        raise TypeError(f"{name} must not change after this call: pass its snapshot()")


class Propagation:
    """A call of `propagate`, but for its arrays."""

    states: Names = ()

    def __init__(self, gp: Model, noise: bool) -> None:
        require_fixed(gp, "gp")
        self.model, self.pieces = gp, [core_of(gp, "gp")]
        self.inputs, outputs = self.pieces[0].inputs, self.pieces[0].outputs
        self.operation = Operation("propagate noise" if noise else "propagate", outputs)

    def messages(self) -> list[Message]:
        return [message_of(self.model)]

    def by_name(self, mean: Any, cov: Any) -> tuple[Any, ...]:
        """The arguments, with any labelled ones in the model's order."""
        return gaussian_by_name(mean, cov, self.model.input_names)

    def item_shapes(self, mean: Shape, cov: Shape) -> tuple[Shape, ...]:
        """Checks the shapes of the arguments, and gives them without their batch axes."""
        items = (self.inputs,), (self.inputs, self.inputs)
        if (mean, cov) != items:
            self.pieces[0].batch_shape(mean, cov)
        return items


class Rollout:
    """The same for a call of `rollout` or, if it has `costs`, of `expected_cost`."""

    def __init__(
        self,
        model: Model,
        policy: Model | None,
        steps: int | None,
        differences: bool,
        noise: bool,
        model_error: ModelError,
        *costs: Any,
    ) -> None:
        persistent = is_persistent(model_error)
        cost, terminal_cost = costs or (None, None)
        models = {"model": model, "policy": policy, "cost": cost, "terminal_cost": terminal_cost}
        for name, each in models.items():
            require_fixed(each, name)
        self.steps = None if steps is None else integer(steps, "steps", 0)
        self.loop = Loop(model)
        self.system = self.loop.system(policy, differences, noise)
        self.costs = self.loop.costs(cost, terminal_cost) if costs else None
        self.states = self.loop.states
        pieces = [self.loop.model, self.system.policy]
        pieces += [self.costs.step, self.costs.terminal] if self.costs else []
        self.models = [each for each in models.values() if each is not None]
        self.pieces = [each for each in pieces if each is not None]
        chosen = {
            "expected_cost" if costs else "rollout": True,
            "noise": noise,
            "differences": differences,
            "persistent": persistent,
            "policy": policy is not None,
        }
        words = " ".join(word for word, holds in chosen.items() if holds)
        self.operation = Operation(words, self.loop.model.outputs)

    def messages(self) -> list[Message]:
        return list(map(message_of, self.models, self.pieces))

    def by_name(self, mean: Any, cov: Any, controls: Any, parameters: Any) -> tuple[Any, ...]:
        controls = self.loop.rows(controls, self.loop.controls, "controls")
        return *gaussian_by_name(mean, cov, self.states), controls, parameters

    def item_shapes(
        self, mean: Shape, cov: Shape, controls: Shape | None, parameters: Shape | None
    ) -> tuple[Shape, ...]:
        """An argument that is left out gets a shape with no entries."""
        batch, H, U = _core.loops.rollout_shape(self.system, mean, cov, controls, self.steps)
        E, P = self.operation.outputs, 0
        if self.costs:
            # With an empty batch, the core only checks that the costs fit the model.
            nothing = np.empty((0, E)), np.eye(E), np.empty((0, U)) if U else None
            _core.loops.expected_cost(
                self.system, self.costs, _core.loops.Start(*nothing, 0), False
            )
        if parameters is not None:
            if self.system.policy is None:
                raise ValueError("parameters replace those of a policy, so give policy too")
            P = len(self.system.policy.parameters)
            lengths = zip(reversed(batch), reversed(parameters[:-1]), strict=False)
            if parameters[-1:] != (P,) or any(a != b and 1 not in (a, b) for a, b in lengths):
                raise ValueError(
                    f"parameters must have shape ({P},) to match the policy's own, after any batch "
                    f"axes that broadcast with {tuple(batch)}, got {parameters}"
                )
        return (E,), (E, E), (H, U), (P,)


Call: TypeAlias = Propagation | Rollout
