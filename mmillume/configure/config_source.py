"""Settings as readable Python source, in which any string stays a string."""

from typing import Any, NamedTuple

from mmillume.compat.config_text import escape


class Variable(NamedTuple):
    """Stands for a variable of the config that is being written."""

    name: str


def assignments(settings: dict[str, Any]) -> str:
    """Return Python source that sets the dotted keys."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, last = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    lines = (f"{name} = {_source(value, 0, len(name) + 3)}\n" for name, value in tree.items())
    return escape("".join(lines))


def _source(value: Any, indent: int, taken: int) -> str:
    """Return ``value`` as Python, on one line if it fits after ``taken`` columns."""
    if isinstance(value, Variable):
        return value.name
    if isinstance(value, dict):
        start, end, items = "dict(", ")", [(f"{key}=", item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        start, end = "[]" if isinstance(value, list) else ("(", ",)" if len(value) == 1 else ")")
        items = [("", item) for item in value]
    else:
        return repr(value)
    inner = indent + 4
    parts = [key + _source(item, inner, inner + len(key)) for key, item in items]
    line = start + ", ".join(parts) + end
    if "\n" not in line and taken + len(line) < 100:
        return line
    rows = [f"{part}," for part in parts]
    if all(isinstance(item, str) and not key for key, item in items):  # names share their lines
        rows = rows[:1]
        for part in parts[1:]:
            if inner + len(rows[-1]) + len(part) < 98:
                rows[-1] += f" {part},"
            else:
                rows.append(f"{part},")
    return "\n".join([start, *(" " * inner + row for row in rows), " " * indent + end[-1]])
