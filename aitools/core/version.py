"""The version of everything that is stored: settings, chats and exports."""

from aitools.core.errors import UsageError

FORMAT_VERSION = 1


def check_format(version: object, where: str) -> None:
    if not isinstance(version, int):
        raise UsageError(f"{where} has no format version, so it is damaged or not from aitools; it was left untouched")
    if version > FORMAT_VERSION:
        raise UsageError(f"{where} has format {version}, and this aitools knows only {FORMAT_VERSION}; upgrade aitools")
