"""Each wire protocol is an adapter and a row here, and is imported only when it is used."""

PROTOCOLS = {
    "chat": "openai:ChatCompletionsAdapter",
    "responses": "openai:ResponsesAdapter",
    "anthropic": "anthropic:AnthropicAdapter",
    "anthropic-vertex": "anthropic:VertexAnthropicAdapter",
    "gemini": "gemini:GeminiAdapter",
    "ollama": "ollama:OllamaAdapter",
}
