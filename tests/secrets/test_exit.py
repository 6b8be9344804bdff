BUSY = """
import threading, time
from aitools.secrets.masker import Masker

def mask(masker):
    while True:
        masker.mask("a record")

Masker().mask("warm")
threading.Thread(target=mask, args=(Masker(),), daemon=True).start()
time.sleep(0.02)
"""


def test_a_worker_that_is_masking_as_the_program_ends_does_not_abort_it(ai):
    assert ai.sh(f"python {ai.write('busy.py', BUSY)}").err == ""
