"""These texts are the parts of the manual pages that no command's definition holds."""

from aitools.commands.chat import EXAMPLES
from aitools.core.errors import Status

SUMMARY = "A language model for pipelines, scripts and cron jobs."
DESCRIPTION = """
A chat has a name, parameters, tools, a JSON state and one or more threads. A thread has its own history, and may
override parameters. A turn is a question, any tool calls with their results, and the answer. The context is the part
of the history that one request carries.

With no model set, the first send picks a running Ollama, else the embedded model if it is installed, else a provider
whose key is in the environment. It says which, and saves the choice; ai-provider use changes it.
"""
SECTIONS = {
    "WHICH CHAT": """
        A command works on the chat named by --chat, else by AITOOLS_CHAT, else on the active chat, else on the chat
        named default. Each terminal, script, job and program has its own active chat, so a cron job never follows a
        terminal. A prompt file uses no chat unless an option asks for one.

        In default, piped data beside a prompt starts a new thread, as an attachment does, and a question with no data
        follows up on the current one. Other chats keep everything in one thread.
        """,
    "LARGE INPUT": """
        A table or a log that is over max_data stays on this machine. The model gets an outline or a digest of it, and
        tools that query and search all of it, in follow-ups too. --dry-run shows what would be sent.
        """,
    "OUTPUT": """
        Stdout holds the answer and nothing else. On a terminal it is rendered as Markdown while it arrives, and control
        characters are shown as escapes. In a pipe or a file it is unchanged.

        Stderr has warnings, tool calls unless -q is given, and notes on a terminal or with -v.
        """,
    "SECRETS": """
        Keys and passwords that can be recognised are replaced by placeholders in requests and in the store. Those that
        a call has seen are put back in the answer that it prints.
        """,
    "SHELL SETUP": "One line turns on tab completion and these pages, in ~/.bashrc, ~/.zshrc or fish's config.fish:\n\n"
    + "\n".join(["\b", *EXAMPLES]),
}
PARAMETERS = """
The later wins: built-in, global, chat, thread, environment, flag. ai-param sets them, and --param NAME=VALUE sets one
for a single call.
"""
SLASHES = "In ai-chat talk, these run the shell commands' own code, and take their options. Tab completes them."
STATUSES: dict[int | str, str] = {
    Status.OK: "The whole job was done.",
    Status.NO: "No: the answer to --test, no rows in ai-query, or nothing matched in ai-grep or a search.",
    Status.USAGE: "Wrong usage, input or configuration.",
    Status.REFUSED: "The provider refused: the key, billing, an unknown model or a content filter.",
    Status.TEMPORARY: "A temporary failure outlasted the retries: a rate limit, overload, no connection or a time-out.",
    Status.INCOMPLETE: "Incomplete: the token cap, a broken stream, max_interactions, a schema that was not met, no "
    "query that runs, a tool that needed a terminal to ask on, or an answer that was printed but not saved.",
    Status.LIMIT: "Over a limit: the input or the chat does not fit, or a cap on money would be passed.",
    Status.BUG: "A bug in aitools; --traceback shows where.",
    "130, 141, 143": "Interrupted, stdout closed, or terminated. The command ends quietly, by the signal itself.",
}
ENVIRONMENT = {
    "AITOOLS_CHAT, AITOOLS_THREAD": "The chat and the thread to use where no option names them.",
    "AITOOLS_MODEL, AITOOLS_TEMPERATURE, ...": "Any parameter, by its name in capitals. This wins over stored values.",
    "AITOOLS_HOME": "One folder for everything that is kept.",
    "AITOOLS_STORE": "Where chats are kept: sqlite:FILE (the default), json:DIR, memory:, postgresql://... or "
    "python:MODULE:FACTORY.",
    "OPENAI_API_KEY, OLLAMA_HOST, ...": "The providers' keys and addresses; aitools(7) lists them.",
    "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY, NO_PROXY": "The proxy for requests. A server on this host never gets one.",
    "SSL_CERT_FILE, SSL_CERT_DIR": "Certificates to trust instead of the system's.",
    "NO_COLOR": "If it is not empty, nothing is coloured.",
    "TERM": "With dumb, answers are not rendered.",
    "PAGER": "Shows a long transcript. The default is less.",
}
FILES_NOTE = "These are the places on Linux, which the XDG variables move. On macOS they are under ~/Library."
FILES = {
    "~/.config/aitools": "Global parameters and tools, providers, keys, trust, and saved prompts.",
    "~/.local/share/aitools/chats.db": "The chats, and the count of what was spent.",
    "~/.local/state/aitools": "The active chat of each terminal and job, what each watch remembers, and locks.",
    "~/.cache/aitools": "Models, data that is kept for look-ups, learned windows and tool descriptions.",
}
