"""How a name with a * in it, as a user types it, matches other names."""


def matches(pattern: str, name: str) -> bool:
    """Only * is special, as names of kernels and tensors are full of brackets."""
    first, *rest = pattern.split("*")
    if not rest or pattern == name:
        return pattern == name
    if not name.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (found := name.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return name.endswith(rest[-1], position)
