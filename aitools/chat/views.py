"""Dictionaries that read from, and write straight to, where their content is kept."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from aitools.config import settings
from aitools.core import params
from aitools.store.protocol import Change


class View(MutableMapping[str, Any]):
    def __init__(self, read: Callable[[], dict[str, Any]], edit: Callable[[Change], None]) -> None:
        self._read, self._apply = read, edit

    def edit(self, mutate: Callable[[dict[str, Any]], object]) -> None:
        """Let `mutate` change the dictionary in place, atomically."""

        def change(kept: dict[str, Any]) -> dict[str, Any]:
            mutate(kept)
            return kept

        self._apply(change)

    def __getitem__(self, key: str) -> Any:
        return self._read()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.edit(lambda kept: kept.update({key: value}))

    def __delitem__(self, key: str) -> None:
        self.edit(lambda kept: kept.pop(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())


class ParamsView(View):
    """The parameters that are set at one level. They are checked as they are set."""

    def __setitem__(self, key: str, value: Any) -> None:
        name, value = accept_param(key, value)
        if name == "model":
            from aitools.config.providers import put_model

            self.edit(lambda kept: put_model(kept, value))
        else:
            super().__setitem__(name, value)


def accept_param(name: str, value: Any) -> tuple[str, Any]:
    """A parameter as it is to be stored."""
    name, value = params.check(name, value)
    if name in ("model", "fallback"):
        from aitools.config.providers import canonical_model

        value = canonical_model(value) if name == "model" else list(map(canonical_model, value))
    settings.trust_script(name, value)
    return name, value


def _models(own: dict[str, Any]) -> set[str]:
    fallback = own.get("fallback")
    named = [own.get("model"), *(fallback if isinstance(fallback, list) else [])]
    return {model for model in named if isinstance(model, str)}


def global_params() -> ParamsView:
    def edit(change: Change) -> None:
        with settings.edit() as kept:
            before = _models(kept["params"])
            change(kept["params"])
            for model in _models(kept["params"]) - before:
                from aitools.config.providers import pin

                pin(kept, model.partition(":")[0])

    return ParamsView(lambda: settings.read()["params"], edit)
