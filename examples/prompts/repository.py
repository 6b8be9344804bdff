"""The tool of `review`. A diff can steer the model, so it reads only what Git tracks."""

import subprocess


def read_file(path: str, first: int = 1, last: int = 200) -> str:
    """Read numbered lines of a file in the repository.

    Args:
        path: The file's path from the top of the repository.
        first: The first line to read.
        last: The last line to read.
    """
    command = ["git", "grep", "-I", "-h", "-n", "-e", "", "--", f":(top,literal){path}"]
    lines = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.splitlines()
    return "\n".join(lines[max(first, 1) - 1 : last]) or f"Git tracks no such lines of {path}."
