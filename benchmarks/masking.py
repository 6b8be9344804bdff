"""How fast secrets are masked, in megabytes for each second of processor time."""

import json
import os
import random
import string
import tempfile
import time

from aitools.secrets.masker import Masker

ROWS = 100_000
ROWS_IN_BLOCK = 2_000


def inputs():
    chance = random.Random(0)
    passwords = ["".join(chance.choices(string.ascii_letters + string.digits, k=14)) for _ in range(ROWS)]
    rows = [
        f"{n},user{n},user{n}@example.org,{password},2024-01-{n % 28 + 1:02} 10:15:00,member,Lisbon\n"
        for n, password in enumerate(passwords)
    ]
    request = "2024-01-15T10:15:00Z INFO GET https://shop.example/items/{} 200 37ms agent=curl/8.5 region=eu-west\n"
    yield "Log", [request.format(n) for n in range(ROWS)]
    yield "CSV", ["id,user,email,code,created,role,city\n", *rows]
    yield "CSV, a password in every row", ["id,user,email,password,created,role,city\n", *rows]
    yield "CSV of only a name and a password", ["user,password\n", *(f"user{n},{p}\n" for n, p in enumerate(passwords))]
    signed = [
        row.replace(p, p[: n % 12 + 1] + "!#-_$"[n % 5] + p[n % 12 + 2 :])
        for n, (row, p) in enumerate(zip(rows, passwords, strict=True))
    ]
    yield "CSV, passwords with punctuation", ["id,user,email,password,created,role,city\n", *signed]
    names = ["id", "user", "email", "password", "created", "role", "city"]
    records = [json.dumps(dict(zip(names, row.strip().split(","), strict=True))) + "\n" for row in rows]
    yield "JSON Lines, a password in every record", records


def rate(lines):
    blocks = ["".join(lines[at : at + ROWS_IN_BLOCK]) for at in range(0, len(lines), ROWS_IN_BLOCK)]
    start = time.process_time()
    for _ in Masker().stream(blocks):
        pass
    return sum(map(len, blocks)) / (time.process_time() - start) / 1e6


def main():
    print("| Input | Bytes a line | MB/s | At a tenth of the size |\n|---|---|---|---|")
    for name, lines in inputs():
        whole, tenth = (max(rate(part) for _ in range(3)) for part in (lines, lines[: ROWS // 10]))
        print(f"| {name} | {len(lines[-1])} | {whole:.0f} | {tenth:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["AITOOLS_HOME"]:  # for the masking key
        main()
