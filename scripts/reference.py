"""Print the API reference from the docstrings: python scripts/reference.py > docs/reference.md"""

import inspect
from collections.abc import Iterator
from typing import Any

import gaussprop
from gaussprop.switching import estimator

INTRODUCTION = """# API reference

Made from the docstrings by `scripts/reference.py`. The adapters are on their own pages:
[PyTorch](pytorch.md), [JAX](jax.md) and [CasADi](casadi.md).
"""


def signature(function: Any) -> str:
    """Without annotations, whose text differs between versions of NumPy."""
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def block(heading: str, call: str, item: Any) -> str:
    text = inspect.cleandoc(item.__doc__ or "")
    return f"{heading}\n\n```text\n" + "\n\n".join(filter(None, [call, text])) + "\n```\n"


def entries(name: str, item: Any) -> Iterator[str]:
    callable_by_users = not (inspect.isclass(item) and issubclass(item, Warning))
    yield block(f"### `{name}`", name + signature(item) if callable_by_users else "", item)
    if not inspect.isclass(item):
        return
    # What a public base class offers is listed under that class.
    public = set(gaussprop.pieces.__all__) - {name}
    bases = item.__mro__[
        : next((k for k, c in enumerate(item.__mro__) if c.__name__ in public), None)
    ]
    members = {k: v for c in bases[::-1] if "gaussprop" in c.__module__ for k, v in vars(c).items()}
    for key, member in sorted(members.items()):
        if key.startswith("_") or not getattr(member, "__doc__", None):
            continue
        if inspect.isfunction(member):
            yield block(f"#### `{name}.{key}`", key + signature(member), member)
        elif isinstance(member, property):
            yield f"`{name}.{key}`: {' '.join(member.__doc__.split())}\n"


def main() -> None:
    pages, seen = [INTRODUCTION], set()
    for module in gaussprop, gaussprop.pieces, gaussprop.switching, estimator, gaussprop.compat:
        pages.append(f"## `{module.__name__}`\n")
        for name in getattr(module, "__all__", vars(module)):
            item = getattr(module, name)
            own = (
                inspect.isclass(item) or inspect.isfunction(item)
            ) and "gaussprop" in item.__module__
            if (
                own
                and item not in seen
                and not name.startswith("_")
                and (module is not estimator or item.__module__ == module.__name__)
            ):
                seen.add(item)
                pages.extend(entries(name, item))
    print("\n".join(pages), end="")


if __name__ == "__main__":
    main()
