"""ai-provider says where requests go."""

import os
import sys
from contextlib import closing

import click

from aitools.chats.threads import global_params
from aitools.commands import boundary
from aitools.commands.base import Group, minding_price, pass_console
from aitools.commands.options import json_option
from aitools.config import providers, settings
from aitools.config.presets import CAPABILITIES, PRESETS
from aitools.core import params
from aitools.core.errors import UsageError
from aitools.protocols import PROTOCOLS
from aitools.terminal import listing
from aitools.terminal.console import Console

_MAX_KEY_BYTES = 65536  # More than this is a file that was piped in by mistake.


def _given_or_global(choice: str | None) -> str:
    """Return the provider or model that was named, or else the global model."""
    model = choice or settings.resolve({})["model"]
    if not model:
        raise UsageError("no model is set; name a provider, or choose one with 'ai-provider use'")
    return model


@click.group(
    "ai-provider",
    cls=Group,
    examples=[
        "ai-provider",
        "ai-provider use anthropic",
        "ai-provider add lab --url http://gpu-box:8000/v1",
        "ai-provider check",
    ],
)
def cli() -> None:
    """Choose where requests go, and keep the keys."""


@cli.command("list", examples=["ai-provider list", "ai-provider list --json | jq -r '.[] | select(.key).name'"])
@json_option
def list_(as_json: bool) -> None:
    """List the providers, what each supports, and where its key comes from. * marks the global one."""
    model = settings.resolve({})["model"] or ""
    current, _, chosen = model.partition(":")
    rows = []
    for name in dict.fromkeys([*providers.entries(), *PRESETS]):
        provider = providers.find(name)
        active = name == providers.spelling(current)
        row = {
            "name": name,
            "active": active,
            "protocol": provider.protocol,
            "supports": provider.supports,
            "key": providers.key_source(provider),
            "needs_key": provider.needs_key,
            "key_variables": provider.key_variables,
            "model": (active and chosen) or provider.model,
            "url": provider.url,
        }
        if not as_json:
            row["supports"] = ",".join(provider.supports)
            row["key"] = row["key"] or ("missing" if provider.needs_key else None)
        rows.append(row)
    listing.show(rows, ("name", "protocol", "supports", "key", "model", "url"), as_json)


@cli.command(examples=["ai-provider use openai", "ai-provider use ollama:qwen3:8b", "ai-provider use local:model.gguf"])
@click.argument("choice", metavar="PROVIDER[:MODEL]")
@pass_console
def use(console: Console, choice: str) -> None:
    """Set the global model, for every chat that has none of its own."""
    from aitools.providers import discovery

    model = discovery.with_model(choice, console.notify)
    provider = discovery.check_setup(model)
    with minding_price(global_params(), console):
        providers.choose(model)
    console.note(f"the global model is now {model}")
    if provider.needs_key and not providers.key_source(provider):
        console.warn(providers.missing_key(provider))
    if os.environ.get(params.variable("model")):
        console.warn(f"{params.variable('model')} is set, and wins over the global model")


@cli.command(
    examples=[
        "ai-provider add lab --url http://gpu-box:8000/v1",
        "ai-provider add gateway --url https://llm.example.com --protocol anthropic --key-env GATEWAY_KEY",
        "ai-provider add openai --key-command 'pass show openai'",
        "ai-provider add azure --url 'https://NAME.openai.azure.com/openai/v1/' --model DEPLOYMENT",
    ]
)
@click.argument("name")
@click.option("--url", metavar="URL", help="The base URL, or a whole endpoint as pasted from a portal.")
@click.option(
    "--protocol", type=click.Choice(list(PROTOCOLS), case_sensitive=False), help="The default is chat (Completions)."
)
@click.option("--model", metavar="MODEL", help="The model to use when only the provider is named.")
@click.option("--key-env", metavar="VARIABLE", help="Take the key from this variable.")
@click.option("--key-command", metavar="COMMAND", help="Take the key from the first line that this command prints.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Send this header too; repeatable.")
@click.option("--without", "lacks", type=click.Choice(CAPABILITIES[1:]), multiple=True, help="What the server lacks.")
@pass_console
def add(console: Console, /, name: str, headers: tuple[str, ...], lacks: tuple[str, ...], **fields: str | None) -> None:
    """Add a server, or change a built-in provider. This replaces any earlier entry of that name."""
    entry = {**fields, "headers": providers.read_headers(headers), "lacks": list(lacks)}
    provider = providers.add(name, {key: value for key, value in entry.items() if value}, console.notify)
    choice = provider.name if provider.model else f"{provider.name}:MODEL"
    console.note(f"{provider.name} is at {provider.url} ({provider.protocol}); 'ai-provider use {choice}' chooses it")


@cli.command(examples=["ai-provider key openai", "pass show openai | head -1 | ai-provider key openai"])
@click.argument("name")
@click.argument("stray", nargs=-1, metavar="")
@pass_console
def key(console: Console, name: str, stray: tuple[str, ...]) -> None:
    """Save a key in a private file. It is read from a hidden prompt, or from stdin."""
    if stray:  # click's own error would repeat the key.
        raise UsageError("a key is never an argument, which others can see; type it at the prompt, or pipe it in")
    provider = providers.find(name)
    if provider.runs_here:
        raise UsageError(f"{provider.name} runs on this machine, and takes no key")
    if os.isatty(0):
        text = click.prompt(f"Key for {provider.name}", hide_input=True, err=True)
    else:
        import webencodings  # type: ignore[import-untyped]

        raw = sys.stdin.buffer.read(_MAX_KEY_BYTES + 1)
        if len(raw) > _MAX_KEY_BYTES:
            raise UsageError("that is too long for a key; give the key alone")
        text = webencodings.decode(raw, "utf-8")[0]
    providers.set_key(provider, providers.clean_key(text, "the key"))
    console.note(f"saved the key for {provider.name}")
    if (source := providers.key_source(provider)) != providers.KEY_FILE:
        console.warn(f"{source} is set, and wins over the saved key")


@cli.command(examples=["ai-provider models", "ai-provider models openrouter | grep qwen"])
@click.argument("name", required=False)
@json_option
@pass_console
def models(console: Console, name: str | None, as_json: bool) -> None:
    """List a provider's models, with their windows where it states them."""
    from aitools.providers import discovery

    name = providers.find(_given_or_global(name).partition(":")[0]).name
    given = settings.resolve({})
    found = discovery.models(name, given | {"timeout": min(given["timeout"], discovery.LIST_SECONDS)}, console.notify)
    rows = [{"model": f"{name}:{model.name}", "name": model.name, "window": model.window} for model in found]
    listing.show(rows, ("model", "window"), as_json)


@cli.command(examples=["ai-provider check", "ai-provider check anthropic || echo down"])
@click.argument("choice", metavar="[PROVIDER[:MODEL]]", required=False)
@json_option
@pass_console
def check(console: Console, choice: str | None, as_json: bool) -> None:
    """Send one tiny request, and end with the status that a send would have."""
    from aitools.costs.meter import CostMeter
    from aitools.providers import discovery

    given, choice = settings.resolve({}), _given_or_global(choice)
    if str(given["model"]).partition(":")[0] == providers.spelling(choice):
        choice = str(given["model"])
    params = settings.resolve({"model": discovery.with_model(choice, console.notify), **discovery.CHECK_PARAMS})
    with closing(CostMeter(params, console.notify, shows_cost=False)) as meter:
        row = discovery.check(params, console.notify, meter)
    listing.show([row], ("model", "status", "seconds", "window", "key", "url"), as_json)


@cli.command(examples=["ai-provider stop"])
@pass_console
def stop(console: Console) -> None:
    """Unload the embedded model now, and end its process."""
    from aitools.embedded import resident

    console.note("stopped the embedded model" if resident.stop() else "the embedded model is not running")


@cli.command(examples=["ai-provider rm lab"])
@click.argument("name")
@pass_console
def rm(console: Console, name: str) -> None:
    """Remove an added provider and its saved key. A built-in one goes back to its defaults."""
    providers.remove(name, console.notify)
    console.note(f"removed {name}")


def main() -> None:
    boundary.run(cli)
