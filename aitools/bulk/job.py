"""These hashes tell whether answers that were kept earlier belong to the job at hand, and give none of it away."""

from hashlib import blake2s

from aitools.ask.agent import Agent
from aitools.core import codec
from aitools.core.params import API_PREFIX, PARAMS

_FREE = ("max_tokens", "service_tier")


def digest(value: object) -> bytes:
    """Resume files hold these, so the form must not change."""
    return blake2s(codec.dumpb(value), digest_size=16).digest()


def job_digests(agent: Agent, prompt: str) -> dict[str, bytes]:
    """What the answers depend on, besides the data. Changing one of `_FREE` is a reason to resume."""
    masker, check = agent.masker(), agent.check
    sent = [name for name in agent.params if name.startswith(API_PREFIX) or PARAMS[name].to_provider]
    aspects = {
        "prompt": masker.mask(prompt),
        "model": agent.client.model,
        "system message": masker.mask(agent.system),
        "schema": check and (check.stricter_schema or check.schema),
        "set of tools": [spec.name for spec in agent.toolbox.specs] if agent.toolbox else None,
        "set of parameters": [[name, agent.params.get(name)] for name in sorted(sent) if name not in _FREE],
    }
    return {aspect: digest(value) for aspect, value in aspects.items()}
