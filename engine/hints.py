"""Type hints of the user's functions and classes, read without ever failing.

An annotation may be text (`from __future__ import annotations`) or lazy (Python 3.14), and it may
use a name that does not exist at run time, such as one imported under `if TYPE_CHECKING:`. Such a
name becomes an `Unresolved` class, and the rest of the annotation keeps its meaning.
"""

import functools
import inspect
import sys
from typing import Any, ForwardRef, get_type_hints

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    _annotations = functools.partial(get_annotations, format=Format.FORWARDREF)
    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _annotations, _signature = inspect.get_annotations, inspect.signature


class Unresolved(type):
    """The type of every stand-in for a missing name: test with `isinstance(hint, Unresolved)`.

    A stand-in's `__name__` is the name. It allows what annotations do to names: `np.ndarray`,
    `Frame[int]` and `Frame | None`. Pydantic accepts any value for it.
    """

    def __getattr__(cls, name: str) -> "Unresolved":
        if name.startswith(("_", "model_")):  # typing and pydantic probe classes for these
            raise AttributeError(name)
        return Unresolved(name, (), {})

    def __getitem__(cls, _arguments: Any) -> "Unresolved":
        return cls

    def __get_pydantic_core_schema__(cls, _source: Any, handler: Any) -> Any:
        return handler(Any)


def signature_of(function: Any) -> inspect.Signature:
    """As `inspect.signature`, but no annotation can make it fail. `hints_of` resolves them."""
    return _signature(function)


def hints_of(owner: Any) -> dict[str, Any]:
    """The resolved annotations of a class's fields, or of a callable's parameters and "return".

    `Annotated` is kept. A callable may be a partial, a decorated function, a method or an object.
    """
    if isinstance(owner, type):
        return _class_hints(owner)
    try:
        signature = signature_of(owner)
    except ValueError:  # a built-in
        return {}
    written = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    written["return"] = signature.return_annotation
    scope = _scope_of(owner)
    return {
        name: _resolve(annotation, scope)
        for name, annotation in written.items()
        if annotation is not signature.empty
    }


def missing_name(hint: Any) -> str | None:
    """The name that a hint, or a mark inside `Annotated`, stands in for, if it is a stand-in."""
    if isinstance(hint, ForwardRef):  # how Python 3.14 leaves a mark that it cannot find
        return hint.__forward_arg__
    return hint.__name__ if isinstance(hint, Unresolved) else None


def has_annotations(kind: type) -> bool:
    """Whether a class, or one that it inherits from, annotates any field."""
    return any(_annotations(base) for base in kind.__mro__)


def is_pydantic(kind: Any) -> bool:
    """Whether it is a pydantic model class, told without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "model_fields")


def _class_hints(kind: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if written := _annotations(base):
            # The module comes last, so that in `date: date = None` the type is not the default.
            scope = {base.__name__: base, **vars(base), **_module_names(base)}
            hints |= {name: _resolve(annotation, scope) for name, annotation in written.items()}
    return hints


def _scope_of(function: Any) -> dict[str, Any]:
    """The global names of the code that was annotated, under any wrappers around it."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _scope_of(function.func)
    if not (inspect.isroutine(function) or isinstance(function, type)):
        function = inspect.unwrap(type(function).__call__)
    return getattr(function, "__globals__", None) or _module_names(function)


def _module_names(owner: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})


def _resolve(annotation: Any, scope: dict[str, Any]) -> Any:
    """Evaluate one annotation, with a stand-in for each name that turns out to be missing."""
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    stand_ins: dict[str, Any] = {}
    while True:
        try:
            return get_type_hints(holder, scope, stand_ins, include_extras=True)["hint"]
        except Exception as error:
            missing = error.name if isinstance(error, NameError) else None
            if missing is None or missing in stand_ins:  # it is no type at all, such as prose
                return Unresolved(repr(annotation), (), {})
            stand_ins[missing] = Unresolved(missing, (), {})
