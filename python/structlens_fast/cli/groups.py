"""Lets a command take a dataclass of options as one parameter, which typer cannot do itself."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A function that takes each field of the command's dataclass parameters in their place."""
    groups: dict[str, type] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        annotation = parameter.annotation
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            groups[parameter.name] = annotation
            flat += inspect.signature(annotation).parameters.values()
        else:
            flat.append(parameter)

    def run(**arguments: object) -> None:
        for name, group in groups.items():
            fields = {field.name: arguments.pop(field.name) for field in dataclasses.fields(group)}
            arguments[name] = group(**fields)
        command(**arguments)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    run.__name__ = command.__name__
    run.__doc__ = command.__doc__
    return run
