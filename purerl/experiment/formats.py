"""The version of all that purerl stores. A change of format raises it and adds a migration."""

from typing import Any

FORMAT = 1


def check_format(source: object, found: Any) -> None:
    if found != FORMAT:
        raise ValueError(
            f"The format of {source} is {found!r}, and this release reads format {FORMAT}; "
            "upgrade purerl."
        )
