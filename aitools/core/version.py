"""The version of every stored JSON document: settings, chats and exports. SQL tables have their own."""

from aitools.core.errors import UsageError

FORMAT_VERSION = 1


def check_format(version: object, where: str, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(version, int):
        raise UsageError(f"{where} has no format version, so it is damaged or not from aitools; it was left untouched")
    if version > newest:
        raise UsageError(f"{where} has format {version}, and this aitools knows only {newest}; upgrade aitools")
