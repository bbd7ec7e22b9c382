"""Saving, loading, pickling and copying, for every kind of model."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeAlias, TypeVar

from gaussprop._core import Record

FilePath: TypeAlias = str | os.PathLike[str]
Model = TypeVar("Model", bound="Storable")


class Storable(ABC):
    """A model that can be saved, pickled and copied.

    A model type names its kind, as in `class Linear(Storable, kind="linear")`, and converts itself
    to and from a `Record` of that kind, which holds named arrays and nested records.
    """

    __slots__ = ()
    _types: ClassVar[dict[str, type["Storable"]]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            Storable._types[kind] = cls

    @abstractmethod
    def _to_record(self) -> Record: ...

    @abstractmethod
    def _restore(self, record: Record) -> None:
        """Stands in for `__init__`, and must check the arrays as that would."""

    def save(self, path: FilePath) -> None:
        """Write the model to exactly `path`, for `gaussprop.load`.

        An existing file is replaced in one step, and stays whole if the save fails.
        """
        self._to_record().save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = getattr(self, "__dict__", {})
        # A user's subclass may have attributes of its own.
        public = {name: value for name, value in attributes.items() if not name.startswith("_")}
        return _unpickle, (type(self), self._to_record().encode()), public or None


def _build(cls: type[Model], record: Record) -> Model:
    model = cls.__new__(cls)
    model._restore(record)
    return model


def _unpickle(cls: type[Model], contents: bytes) -> Model:
    record = Record.decode(contents)
    # A kind keeps its meaning in every release, even where its class has taken another name.
    saved_as: Any = Storable._types.get(record.kind, cls)
    return _build(cls if issubclass(cls, saved_as) else saved_as, record)


def restore(record: Record) -> Any:
    """The model that a record holds, of whichever kind."""
    if record.kind not in Storable._types:
        raise ValueError(
            f"the saved model is of kind {record.kind!r}, which this gaussprop does not know: "
            "a newer version may have saved it"
        )
    return _build(Storable._types[record.kind], record)


def load(path: FilePath) -> Any:
    """The model that `save` wrote to `path`. A file holds only numbers, and cannot run code.

    Raises:
        ValueError: If the file is truncated, corrupted or from a newer version. It says which.
        OSError: If the file cannot be read.
    """
    try:
        return restore(Record.load(path))
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)!r}: {error}") from None
