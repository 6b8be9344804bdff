"""A log is written and rotated here in each of the ways that real ones are."""

import gzip
import shutil
import subprocess

import pytest

LOGROTATE = shutil.which("logrotate", path="/usr/sbin:/usr/bin:/usr/local/sbin")
needs_logrotate = pytest.mark.skipif(not LOGROTATE, reason="logrotate is not installed")


class LogFiles:
    """A log with its writer and its rotations. `style` says how well its files can be told apart."""

    def __init__(self, folder, style="timed"):
        self.folder, self.path, self.style = folder, folder / "app.log", style
        self.header = "#Fields: what happened\n" * 120 if style == "header" else ""
        self.written, self.rest = [], ""
        self.path.write_text(self.header)

    def line(self):
        number = len(self.written)
        timed = f"2026-03-01T10:{number // 60 % 60:02}:{number % 60:02}Z line {number}"
        self.written.append({"timed": timed, "same": "ERROR again"}.get(self.style, f"line {number}"))
        return self.written[-1] + "\n"

    def append(self, count=9):
        with self.path.open("a") as file:
            file.write(self.rest + "".join(self.line() for _ in range(count)))
        self.rest = ""

    def half(self):
        self.append(0)
        line = self.line()
        with self.path.open("a") as file:
            file.write(line[:4])
        self.rest = line[4:]

    def shift(self):
        self.append(0)
        copies = sorted(self.folder.glob("app.log.*"), key=lambda path: -int(path.name.split(".")[2]))
        for path in copies:
            _, _, number, *suffix = path.name.split(".")
            path.rename(self.folder / ".".join(["app.log", str(int(number) + 1), *suffix]))

    def rename(self):
        self.shift()
        self.path.rename(f"{self.path}.1")
        self.path.write_text(self.header)

    def copytruncate(self):
        self.shift()
        shutil.copy(self.path, f"{self.path}.1")
        self.path.write_text(self.header)

    def compress(self):
        for path in list(self.folder.glob("app.log.*[0-9]")):
            path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()

    def replace(self):
        shutil.copy(self.path, self.folder / "new")
        (self.folder / "new").rename(self.path)

    def grow(self):
        self.append(100)

    def logrotate(self, *settings):
        """Force one rotation by the real logrotate. Dated copies get a new name each time."""
        lines = "\n".join([*settings, f"dateformat -%Y%m%d{len(self.written):05}", "rotate 4"])
        (config := self.folder / ".config").write_text(f"{self.path} {{\n{lines}\n}}\n")
        config.chmod(0o600)
        subprocess.run([LOGROTATE, "-f", "-s", self.folder / ".status", config], check=True)
