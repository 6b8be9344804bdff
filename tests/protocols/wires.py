"""Scripted replies in each of the five protocols, so that one scenario can run on all of them.

`reply(text, calls, finish)` takes `text` as a list of pieces, `calls` as (name, arguments), and `finish` as "stop",
"length", "filter", "error" (inside the stream) or None (the stream just ends). Input is 11 tokens, and output 7.
"""

import json

from tests.server import Raw

SIGNATURE = "c2lnbmVkLXJlYXNvbmluZw=="
THOUGHT = "pondering"


def encoded(event):
    """As servers do, this leaves U+2028 bare. A lone surrogate can only be an escape."""
    return json.dumps(event, ensure_ascii=False).encode(errors="backslashreplace")


class Wire:
    def reply(self, text=(), calls=(), finish="stop", thinks=False):
        pieces = [text] if isinstance(text, str) else text

        def answer(seen):
            numbered = [(f"call_{len(seen.raw)}_{index}", *call) for index, call in enumerate(calls)]
            if not (seen.body.get("stream") or "alt=sse" in seen.path):
                return Raw(self.whole("".join(pieces), numbered, finish))
            return Raw(tuple(map(self.frame, self.events(pieces, numbered, finish, thinks))), headers=self.headers)

        return answer

    @property
    def headers(self):
        return {"Content-Type": "text/event-stream"}

    def frame(self, event):
        return b"data: %s\n\n" % encoded(event)

    def error(self, status, message, **fields):
        return Raw({"error": {"message": message, **fields}}, status)

    def billing(self):
        return self.error(429, "You exceeded your current quota", code="insufficient_quota")

    def overflow(self):
        message = "This model's maximum context length is 512 tokens. However, your messages resulted in 900 tokens."
        return self.error(400, message, code="context_length_exceeded")


class Chat(Wire):
    name, path, key_header = "chat", "/v1/chat/completions", "authorization"

    def whole(self, text, calls, finish):
        tool_calls = [{"id": id, "function": {"name": name, "arguments": json.dumps(args)}} for id, name, args in calls]
        choice = {"message": {"content": text, "tool_calls": tool_calls}, "finish_reason": finish}
        return {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}

    def events(self, pieces, calls, finish, thinks):
        def delta(reason=None, **fields):
            return {"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]}

        yield {"choices": [], "prompt_filter_results": []}
        if thinks:
            yield delta(reasoning=THOUGHT, reasoning_details=[{"type": "reasoning.encrypted", "data": SIGNATURE}])
        yield from (delta(content=piece) for piece in pieces)
        for index, (id, name, _) in enumerate(calls):
            yield delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": ""}}])
        for half in (slice(3), slice(3, None)):
            for index, (_, _, args) in enumerate(calls):
                yield delta(tool_calls=[{"index": index, "function": {"arguments": json.dumps(args)[half]}}])
        if finish == "error":
            yield {"error": {"message": "the model fell over", "type": "server_error"}}
        elif finish:
            yield delta({"filter": "content_filter"}.get(finish, finish))
            yield {"choices": [], "usage": self.whole("", [], finish)["usage"]}


class Responses(Wire):
    name, path, key_header = "responses", "/v1/responses", "authorization"

    def whole(self, text, calls, finish, thinks=False):
        items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}] if thinks else []
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            items += [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}]
        for id, name, args in calls:
            items += [{"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}]
        reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(finish)
        return {
            "status": "failed" if finish == "error" else "incomplete" if reason else "completed",
            "error": {"code": "server_error", "message": "the model fell over"} if finish == "error" else None,
            "incomplete_details": reason and {"reason": reason},
            "output": items,
            "usage": {"input_tokens": 11, "output_tokens": 7},
        }

    def events(self, pieces, calls, finish, thinks):
        response = self.whole("".join(pieces), calls, finish, thinks)
        yield {"type": "response.created", "response": {"status": "in_progress", "output": [], "error": None}}
        if thinks:
            yield {"type": "response.reasoning_summary_text.delta", "delta": THOUGHT}
        yield from ({"type": "response.output_text.delta", "delta": piece} for piece in pieces)
        yield from ({"type": "response.output_item.done", "item": item} for item in response["output"])
        if finish:
            yield {"type": f"response.{response['status']}", "response": response}


class Anthropic(Wire):
    name, path, key_header = "anthropic", "/v1/messages", "x-api-key"

    def whole(self, text, calls, finish):
        blocks = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls]
        reasons = {"stop": "tool_use" if calls else "end_turn", "length": "max_tokens", "filter": "refusal"}
        return {
            "type": "message",
            "content": [{"type": "text", "text": text}, *blocks],
            "stop_reason": reasons.get(finish),
            "usage": {"input_tokens": 2, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 4}
            | {"output_tokens": 7},
        }

    def events(self, pieces, calls, finish, thinks):
        whole = self.whole("", calls, finish)
        blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces])]
        if thinks:
            deltas = [{"type": "thinking_delta", "thinking": THOUGHT}, {"signature": SIGNATURE}]
            blocks.insert(0, ({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        for block in whole["content"][1:]:
            text = json.dumps(block["input"])
            blocks.append((block | {"input": {}}, [{"partial_json": text[:3]}, {"partial_json": text[3:]}]))
        yield {"type": "message_start", "message": {"usage": whole["usage"] | {"output_tokens": 1}}}
        yield {"type": "ping"}
        for index, (block, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if finish == "error":
            yield {"type": "error", "error": {"type": "overloaded_error", "message": "the model fell over"}}
        elif finish:
            usage = {"output_tokens": 7, "input_tokens": None}
            yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
            yield {"type": "message_stop"}

    def frame(self, event):
        return b"event: %s\n%s" % (event["type"].encode(), super().frame(event))

    def billing(self):
        return self.error(429, "Spend limit reached", details={"error_code": "enforced_spend_limit_reached"})

    def overflow(self):
        return self.error(400, "prompt is too long: 900 tokens > 512 maximum", type="invalid_request_error")


class Gemini(Wire):
    name, path, key_header = "gemini", "/v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key"

    def whole(self, text, calls, finish):
        parts = [{"text": text}, *({"functionCall": {"name": name, "args": args}} for _, name, args in calls)]
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}.get(finish)
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
            "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 4, "thoughtsTokenCount": 3},
        }

    def events(self, pieces, calls, finish, thinks):
        parts = [{"text": THOUGHT, "thought": True}] * thinks + [{"text": piece} for piece in pieces]
        yield from ({"candidates": [{"content": {"parts": [part]}}]} for part in parts)
        last = self.whole("", calls, finish)
        if thinks:
            last["candidates"][0]["content"]["parts"][bool(calls)]["thoughtSignature"] = SIGNATURE
        yield {"error": {"code": 503, "message": "the model fell over"}} if finish == "error" else last

    def frame(self, event):
        return b"data: %s\r\n\r\n" % encoded(event)

    def billing(self):
        details = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}, {"retryDelay": "0s"}]
        return self.error(429, "You exceeded your current quota", details=details)

    def overflow(self):
        return self.error(400, "The input token count (900) exceeds the maximum number of tokens allowed (512).")


class Ollama(Wire):
    name, path, key_header = "ollama", "/api/chat", "authorization"

    def whole(self, text, calls, finish):
        tool_calls = [{"function": {"name": name, "arguments": args}} for _, name, args in calls]
        message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
        return {"message": message, "done": True, "done_reason": finish, "prompt_eval_count": 11, "eval_count": 7}

    def events(self, pieces, calls, finish, thinks):
        if thinks:
            yield {"message": {"content": "", "thinking": THOUGHT}, "done": False}
        yield from ({"message": {"content": piece}, "done": False} for piece in pieces)
        if finish:
            yield {"error": "the model fell over"} if finish == "error" else self.whole("", calls, finish)

    @property
    def headers(self):
        return {"Content-Type": "application/x-ndjson"}

    def frame(self, event):
        return encoded(event) + b"\n"

    def error(self, status, message, **fields):
        return Raw({"error": message}, status)

    def billing(self):
        return self.error(402, "payment required")

    def overflow(self):
        inner = {"type": "exceed_context_size_error", "n_prompt_tokens": 900, "n_ctx": 512}
        return self.error(400, json.dumps({"error": inner}))


WIRES = {wire.name: wire for wire in (Chat(), Responses(), Anthropic(), Gemini(), Ollama())}
