"""What dnnkit prints fits the encodings that Windows uses for output to a file or a pipe."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import dnnkit as dk
from dnnkit._util.symbols import spelled_out

SCRIPT = """
import dnnkit as dk
from dnnkit import cli, nn
from dnnkit.course import clinic

class Wrong(nn.ReLU):
    def backward(self, dy):
        return dy * (self.x < 0)

model = dk.models.lenet()
plan = dk.compile(model, (2, 1, 28, 28), deterministic=True)
trainer = dk.Trainer(model, dk.datasets.mnist_sample(), deterministic=True)
races = dk.tuning.recorded()
report = dk.check(Wrong, methods="backward")
tables = model.summary((1, 1, 28, 28)), plan, plan.profile(), trainer.probe(), races, races.race()
for thing in (*tables, report, report.message, clinic.verdict({1: "dead units"})):
    print(thing, [thing])
raise SystemExit(cli.main(["data", "--root", "\\u6570\\u636e"]))
"""


def test_a_script_can_print_with_ascii_as_its_encoding(tmp_path):
    strict = ["-X", "warn_default_encoding"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    command = [sys.executable, *strict, "-c", SCRIPT]
    ended = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
    assert ended.returncode == 0, ended.stderr.decode()
    assert not re.search(rb"dnnkit[\\/]\S+ EncodingWarning", ended.stderr)
    assert b"1x6x28x28" in ended.stdout and b"[wrong] Wrong" in ended.stdout


def test_every_symbol_in_the_librarys_messages_has_a_spelling():
    for path in Path(dk.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert node in docstrings or spelled_out(node.value).isascii(), (path, node.lineno)
