"""Giving classes the names that users know them by."""


def make_public(module: str, *classes: type) -> None:
    """Has pickles and tracebacks name these classes in a public module, so their files may move."""
    for cls in classes:
        cls.__module__ = module
