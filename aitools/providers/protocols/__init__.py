"""The wire protocols. Each is a module and a row here, and is imported only when it is used."""

PROTOCOLS = {
    "chat": "chat_completions:ChatCompletionsAdapter",
    "responses": "responses:ResponsesAdapter",
    "anthropic": "anthropic:AnthropicAdapter",
    "anthropic-vertex": "anthropic:VertexAnthropicAdapter",
    "gemini": "gemini:GeminiAdapter",
    "ollama": "ollama:OllamaAdapter",
}
