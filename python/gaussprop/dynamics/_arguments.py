"""The arguments that rollouts, filters and planners share, matched by name for the core."""

from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._integers import integer
from gaussprop._names import Names, gaussian_by_name, is_plain, padded, table_by_name
from gaussprop.dynamics._time import require_steps_of
from gaussprop.pieces._piece import PieceLike, core_of
from gaussprop.pieces._wiring import Core, adding_to, giving, merged, step_length_of, taking

ModelError: TypeAlias = Literal["independent", "persistent"]


def is_persistent(model_error: ModelError) -> bool:
    if model_error not in ("independent", "persistent"):
        raise ValueError(f"model_error must be 'independent' or 'persistent', got {model_error!r}")
    return model_error == "persistent"


class Loop:
    """A model that is run step after step, and the names of its states and controls.

    The names are the model's. Where it has none, they are those of the first other piece that has.
    """

    states: Names = ()
    controls: Names = ()

    def __init__(self, model: PieceLike, argument: str = "model") -> None:
        self.model = core_of(model, argument)
        self._pieces = [self.model]
        if names := tuple(self.model.input_names()):
            self.model = adding_to(self.model, names, argument)
            self._learn(names)

    def system(
        self, policy: PieceLike | None, differences: bool, noise: bool
    ) -> "_core.loops.System":
        feedback = None
        if policy is not None:
            feedback = giving(self.reading(policy, "policy"), self.controls, "policy")
            self.controls = merged(self.controls, feedback.names.outputs)
        return _core.loops.System(self.model, feedback, differences, noise)

    def costs(self, cost: PieceLike, terminal_cost: PieceLike | None) -> "_core.loops.Costs":
        terminal = None if terminal_cost is None else self.reading(terminal_cost, "terminal_cost")
        return _core.loops.Costs(self.reading(cost, "cost"), terminal)

    def start(
        self, mean: ArrayLike, cov: ArrayLike, controls: ArrayLike | None, steps: int | None
    ) -> "_core.loops.Start":
        count = None if steps is None else integer(steps, "steps", 0)
        mean, cov = gaussian_by_name(mean, cov, self.states)
        return _core.loops.Start(mean, cov, self.rows(controls, self.controls, "controls"), count)

    def reading(self, piece: PieceLike, argument: str) -> Core:
        """The core's form of a piece that takes the state, or the state and the controls."""
        core = core_of(piece, argument)
        self._pieces.append(core)
        if not core.input_names():
            return core
        D, E = self.model.inputs, self.model.outputs
        if core.inputs in (D, E):
            names = padded(self.states, E) + padded(self.controls, D - E)
            core = taking(core, names[: core.inputs], argument)
            self._learn(merged(names, core.names.inputs))
        return core

    def update_lock(self) -> "_core.online.UpdateLock":
        """Holds off updates of the online models within all the pieces that it has been given."""
        lock = _core.online.UpdateLock()
        for piece in self._pieces:
            lock.add(piece)
        return lock

    def rows(self, table: Any, names: Names, argument: str) -> Any:
        """A table that has a row for each step, with its columns in the order of `names`."""
        if table is None or is_plain(table):
            return table
        require_steps_of(step_length_of(self.model), table, argument)
        return table_by_name(table, names, argument)

    def _learn(self, names: Names) -> None:
        E = self.model.outputs
        self.states, self.controls = (each if any(each) else () for each in (names[:E], names[E:]))
