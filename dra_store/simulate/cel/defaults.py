"""Gives `device`'s maps their defaults, by rewriting the expression.

In Kubernetes an unknown domain reads as an empty map, yet is not `in` the map. The runtime's maps cannot
do both, so `device.attributes["x"]` becomes `device.attributes[?"x"].orValue({})`.
"""

import re

_DEFAULTS = {"attributes": "{}", "capacity": "{}"}
_PROTOTYPE_DEFAULTS = {
    "attributes": "null",
    "stringAttributes": "''",
    "boolAttributes": "false",
    "quantityAttributes": "quantity('0')",
    "versionAttributes": "semver('0.0.0')",
}
_TOKEN = re.compile(
    r"""//[^\n]*
    | (?:[bB]?[rR]|[rR][bB])(?P<raw>'''|\"\"\"|'|").*?(?P=raw)
    | [bB]?(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?P=quote)
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)


def with_defaults(expression: str, *, prototype: bool) -> str:
    """`expression` must be free of syntax errors."""
    defaults = _PROTOTYPE_DEFAULTS if prototype else _DEFAULTS
    tokens = [match[0] for match in _TOKEN.finditer(expression) if not match[0].startswith("//")]
    spans = [match.end() for match in _TOKEN.finditer(expression) if not match[0].startswith("//")]
    aliases: dict[str, str] = {}
    open_brackets: list[str | None] = []
    insertions: list[tuple[int, str]] = []
    for index, token in enumerate(tokens):
        match tokens[max(index - 1, 0) : index + 8]:
            case [".", "bind", "(", alias, ",", _, ".", field, ","] if field in defaults:
                aliases[alias] = defaults[field]
        if token == "[":
            is_field = index >= 2 and tokens[index - 2] == "."
            default = (defaults if is_field else aliases).get(tokens[index - 1]) if index else None
            if default and tokens[index + 1] != "?":
                insertions.append((spans[index], "?"))
                open_brackets.append(default)
            else:
                open_brackets.append(None)
        elif token == "]" and open_brackets and (default := open_brackets.pop()):
            insertions.append((spans[index], f".orValue({default})"))
    for position, text in reversed(insertions):
        expression = expression[:position] + text + expression[position:]
    return expression
