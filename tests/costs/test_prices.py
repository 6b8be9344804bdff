import random
from datetime import UTC, datetime, timedelta

import genai_prices
import pytest
from genai_prices.data import providers as listed

import aitools
from aitools.config import settings
from aitools.core import params
from aitools.core.messages import Usage
from aitools.costs import prices
from aitools.costs.prices import FREE, PriceList, flat_price
from tests.costs.conftest import set_global, total
from tests.protocols.wires import WIRES
from tests.providers.support import add
from tests.server import Raw, Say
from tests.test_architecture import loaded_by


def openai(sent, cached, written, tier="default"):
    usage = {"input_tokens": sent, "input_tokens_details": {"cached_tokens": cached}, "output_tokens": written}
    return {"usage": usage | {"output_tokens_details": {"reasoning_tokens": written - 100}}, "service_tier": tier}


def anthropic(fresh, read, stored, written):
    usage = {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": stored}
    return {"usage": usage | {"output_tokens": written}}


GEMINI = {
    "promptTokenCount": 9000,
    "cachedContentTokenCount": 4000,
    "candidatesTokenCount": 100,
    "thoughtsTokenCount": 700,
}
LUNA, HAIKU = "openai:gpt-6-luna", "anthropic:claude-haiku-5-5"
# The rates are those of genai-prices 0.4.2, in dollars a million.
REPLIES = [
    (LUNA, openai(10_000, 8000, 900), 2000 * 0.1 + 8000 * 0.01 + 900 * 0.5),
    (LUNA, openai(10_000, 8000, 900, "flex"), 2000 * 0.05 + 8000 * 0.005 + 900 * 0.25),
    (LUNA, openai(272_000, 0, 900), 272_000 * 0.1 + 900 * 0.5),
    (LUNA, openai(272_001, 2001, 900), 270_000 * 0.2 + 2001 * 0.02 + 900 * 0.75),
    (HAIKU, anthropic(500, 3000, 1000, 200), 500 * 0.1 + 3000 * 0.01 + 1000 * 0.125 + 200 * 0.5),
    (HAIKU, anthropic(500, 90_000, 20_000, 200), 500 * 0.5 + 90_000 * 0.05 + 20_000 * 0.625 + 200 * 2.5),
    ("gemini:gemini-flash-lite-latest", {"usageMetadata": GEMINI}, 5000 * 0.3 + 4000 * 0.03 + 800 * 2.5),
]


def serve(ai, server, monkeypatch, model, report):
    name = model.partition(":")[0]
    add(name, server.url, key_env="KEY")
    monkeypatch.setenv("KEY", ai.env.setdefault("KEY", "k"))
    server.script(Raw(WIRES[{"openai": "responses"}.get(name, name)].whole("ok", [], "stop") | report))


@pytest.mark.parametrize(("model", "report", "millionths"), REPLIES)
def test_a_reply_costs_what_its_tokens_add_up_to(ai, server, monkeypatch, model, report, millionths):
    serve(ai, server, monkeypatch, model, report)
    assert aitools.complete("q", model=model).usage.cost == pytest.approx(millionths / 1e6)


def test_a_plain_send_never_loads_the_table_and_is_still_priced_exactly(ai, server, monkeypatch):
    def send(model, report, flags=""):
        serve(ai, server, monkeypatch, model, report)
        return "genai_prices" in loaded_by(ai, f"ai-send --temp -m {model} {flags} q")

    assert not any(send(model, report) for model, report, _ in REPLIES[1:4])
    assert total(ai) == (3, round(sum(cost for _, _, cost in REPLIES[1:4]) / 1e6, 9))
    assert not send(*REPLIES[0][:2], "-p budget=5/day --output json")
    assert f"genai-prices {genai_prices.__version__}" in ai("send", "--dry-run", "-m", LUNA, "q").err


def test_a_budget_counts_calls_that_were_not_yet_priced(ai, server, monkeypatch):
    serve(ai, server, monkeypatch, *REPLIES[2][:2])
    ai("send", "-m", LUNA, "q")
    assert "$0.0277 was spent today" in ai("send", "-m", LUNA, "-p", "budget=0.02/day", "q", status=6).err


def test_our_arithmetic_agrees_with_the_tables_own():
    chance, compared = random.Random(1), 0
    for provider in listed:
        for model in provider.models:
            if not (price := prices.published_price(provider.id, model.id)):
                continue
            for _ in range(2):
                sent, written = chance.choice([900, 150_000, 400_000]), chance.randrange(5000)
                cached, stored, thought = chance.randrange(400), chance.randrange(400), chance.randint(0, written)
                tier = chance.choice([tier for tier in (None, "flex", "priority") if price.covers(tier)])
                moment = datetime(2026, 6, 1, tzinfo=UTC) + timedelta(minutes=chance.randrange(400 * 1440))
                theirs = genai_prices.Usage(
                    input_tokens=sent,
                    output_tokens=written,
                    cache_read_tokens=cached,
                    cache_write_tokens=stored,
                    output_reasoning_tokens=thought,
                )
                context = {"service_tier": tier} if tier else None
                wanted = genai_prices.calc_price(
                    theirs, model.id, provider_id=provider.id, genai_request_timestamp=moment, price_context=context
                )
                ours = price.cost(Usage(sent, written, cached, None, stored, thought, tier), moment.timestamp())
                assert ours == pytest.approx(float(wanted.total_price)), (provider.id, model.id)
                compared += 1
    assert compared > 3000


@pytest.mark.parametrize(
    ("reported", "dollars"),
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.04}}, 0.04),
        ({"cost": 0.002, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.04}}, 0.042),
        ({"cost": 0.04, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.04}}, 0.04),
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": None}}, 0.0045),
        ({"cost": {"input_tokens_cost": 0.001, "request_cost": 0.006, "total_cost": 0.0071}}, 0.0071),
        ({"estimated_cost": 0.003}, 0.003),
        ({"cost": "0.003"}, 0.003),
        ({"cost": "unknown"}, 0.0045),
        ({"prompt_tokens_details": {"cached_tokens": 0, "cache_creation_tokens": 800}}, 0.0051),
        ({"cache_creation_input_tokens": 800, "cache_read_input_tokens": 100}, 0.00483),
        ({"cache_read_input_tokens": 5000}, 0.006),
    ],
)
def test_the_cost_is_read_in_every_shape(ai, server, reported, dollars):
    set_global(price="3/15/0.3/3.75")
    server.script(Say("ok", usage={"prompt_tokens": 1000, "completion_tokens": 100} | reported))
    assert aitools.complete("q").usage.cost == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        ("gemini:gemini-2.0-flash", "service_tier=priority"),
        ("azure:gpt-6-luna", "service_tier=priority"),
        (LUNA, "api.service_tier=scale"),
        (HAIKU, "api.speed=fast"),
        (HAIKU, "api.inference_geo=us"),
    ],
)
def test_a_tier_that_the_table_lacks_has_no_price(ai, server, model, setting):
    add(model.partition(":")[0], server.url, key_command="echo key")
    line = ["send", "-m", model, "-p", "max_cost=1", "q"]
    assert "would cost" in ai(*line, "--dry-run").err
    assert "would cost" not in ai(*line, "--dry-run", "-p", setting).err
    assert "'ai-param set price" in ai(*line, "-p", setting, status=2).err
    assert "would cost" in ai(*line, "--dry-run", "-p", setting, "-p", "price=1/2").err
    assert not server.requests


def test_a_speed_that_the_table_has_is_priced_by_it():
    anthropic = next(provider for provider in listed if provider.id == "anthropic")
    model = next(each for each in anthropic.models if any("speed" in v.when for v in each.price_variants or ()))
    price, usage = prices.published_price("anthropic", model.id), Usage(1000, 100)
    assert price.cost(usage._replace(tier="fast"), 2e9) > price.cost(usage._replace(tier="standard"), 2e9)


def test_a_tier_that_is_served_unasked_stops_a_budget_until_it_has_a_price(ai, server, monkeypatch):
    report = {"usage": {"input_tokens": 1000, "output_tokens": 100, "service_tier": "standard", "inference_geo": "us"}}
    line = ["send", "-m", HAIKU, "-p", "budget=5/day", "--output", "json", "q"]
    serve(ai, server, monkeypatch, HAIKU, report)
    usage = ai(*line).json["usage"]
    assert (usage["cost"], usage["tier"]) == (None, "geo-us")
    assert "at the tier 'geo-us' is unknown" in ai(*line, status=2).err
    serve(ai, server, monkeypatch, HAIKU, report)
    assert ai(*line, "-p", "price=1/10").json["usage"]["cost"] == pytest.approx(0.002)


def test_a_table_of_another_shape_gives_no_price(ai, server):
    add("openai", server.url, key_command="echo key")
    ai.write("newer/genai_prices/__init__.py", "")
    ran = ai("send", "-m", LUNA, "-p", "max_cost=1", "q", env={"PYTHONPATH": str(ai.folder / "newer")}, status=2)
    assert f"the price of {LUNA} is unknown" in ran.err


def test_a_reported_cost_wins_over_the_users_price(paid, server):
    assert paid("send", "--output", "json", "q").json["usage"]["cost"] == pytest.approx(0.01)
    server.script(Say("ok", usage={"prompt_tokens": 20, "completion_tokens": 40, "cost": 0.5}))
    assert paid("send", "--output", "json", "q").json["usage"]["cost"] == 0.5


@pytest.mark.parametrize(
    ("model", "is_free"),
    [
        ("local", True),
        ("ollama:qwen3", True),
        ("ollama:qwen3:cloud", False),
        ("ollama:gpt-oss:120b-Cloud", False),
        ("llama.cpp", False),
        ("fake:gpt-6-luna", False),
    ],
)
def test_only_what_surely_runs_here_is_free(ai, model, is_free):
    assert PriceList(settings.resolve({})).price(model) == (FREE if is_free else None)


def test_the_price_of_ones_own_server_is_not_that_of_another_model(ai):
    set_global(price="0/0")
    prices = PriceList(settings.resolve({"model": LUNA}))
    assert prices.price(LUNA).cost(Usage(1000), 2e9) > 0
    assert (prices.price("maritalk:sabia-4"), prices.price("fake:other")) == (None, FREE)
    assert PriceList(settings.resolve({"model": LUNA, "price": "1/2"})).price(LUNA) == flat_price("1/2")


@pytest.mark.parametrize(
    ("level", "choose"),
    [("--global", "ai-provider use"), ("--global", "ai-param set --global model"), ("", "ai-param set model")],
)
def test_a_price_does_not_outlive_its_model(ai, server, level, choose):
    ai("provider", "add", "openai", "--url", server.url, "--key-command", "echo key")
    assert "price (0/0) was for the earlier model" in ai.sh(f"ai-param set {level} price 0/0; {choose} {LUNA}").err
    ai("send", "-p", "max_cost=0", "q", status=6)


def test_a_chats_price_of_zero_does_not_make_a_later_global_model_free(ai, server):
    ai("provider", "add", "openai", "--url", server.url, "--key-command", "echo key", "--protocol", "chat")
    ai.sh(f"ai-param set price 0/0; ai-provider use {LUNA}; ai-send -p max_cost=0 q", status=6)
    ai.sh(f"ai-param set model {LUNA}; ai-param set price 0/0; ai-send -p max_cost=0 q")


def test_a_price_says_nothing_of_a_hosted_model_that_the_table_lacks(ai):
    set_global(price="1/1")
    assert PriceList(settings.resolve({"model": "openai:unheard-of"})).price("openai:unheard-of") is None


@pytest.mark.parametrize(
    ("name", "typed", "kept"),
    [
        ("price", "$0.25 / $2.00", "0.25/2"),
        ("price", (3, 15, 0.3), "3/15/0.3"),
        ("budget", "$5.50 / Day", "5.5/day"),
        ("budget", "100/month", "100/month"),
        ("max_cost", 1e-07, 1e-07),
        ("max_cost", "$10", 10),
    ],
)
def test_money_is_read_as_people_write_it(name, typed, kept):
    assert params.check(name, typed)[1] == params.check(name, kept)[1] == kept


@pytest.mark.parametrize(
    "given", ["price=1", "price=-1/2", "price=nan/1", "budget=5", "budget=5/week", "max_cost=inf", "max_cost=1,5"]
)
def test_other_money_is_refused(given):
    with pytest.raises(aitools.UsageError, match="dollars"):
        params.check(*given.split("="))
