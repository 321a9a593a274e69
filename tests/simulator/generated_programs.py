"""Seeded random programs that are valid both as CUDA C and, with `HOST_PRELUDE`, as C++."""

import random
from functools import partial

INTEGERS = [
    *("bool", "signed char", "unsigned char", "short", "unsigned short"),
    *("int", "int", "unsigned", "unsigned", "long long", "unsigned long long"),
]
REALS = ["float", "float", "double"]
LITERALS = [
    *("0", "1", "2", "3", "7", "31", "255", "-5", "1u", "017", "0xFF", "0x80000000", "'a'", "true"),
    *("2147483647", "4294967295", "3000000000u", "5L", "9ull", "0b101", "sizeof(short)", "SEVEN"),
]
REAL_LITERALS = ["0.1f", "0.1", "2.f", ".5", "1e-3f", "16777217.0", "3.5e+2F", "0x1.8p1"]
OUTPUTS = 8  # integers and reals for each thread

# The helpers avoid what C leaves undefined. The compiler is told that signed numbers wrap around.
HELPERS = """#define SEVEN (3 + 4)
#define TWICE(x) ((x) + (x))
__device__ double bounded(double x) { return x > -1e9 && x < 1e9 ? x : 0.5; }
__device__ short narrow(unsigned char a, float b) { if (a & 1) return a * 300; return b > a; }
__device__ void rotate(int& a, unsigned* b) { int old = a; a = *b; *b = old + 1; }
"""
HOST_PRELUDE = """#include <math.h>
#define __device__
#define __global__
struct Index { unsigned x; } threadIdx;
"""


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice
        self.integers, self.reals = ["i", "u", "table[t % 4]", "*p"], []
        self.read_only = ["t"]

    def integer(self, depth):
        if depth <= 0:
            return self.pick(self.pick([self.integers, self.integers, self.read_only, LITERALS]))
        a, b = self.integer(depth - 1), self.integer(depth - self.pick([1, 2]))
        return self.pick(
            [
                lambda: f"({a} {self.pick('+-*&|^')} {b})",
                lambda: (
                    f"({a} {self.pick('+-*&|^<>')} {b} {self.pick('+-*&|^>')} {self.integer(0)})"
                ),
                lambda: f"({a} {self.pick('/%')} ({self.pick(['2 +', '-2 -'])} ({b} & 15)))",
                lambda: f"({a} {self.pick(['<<', '>>'])} ({b} & 31))",
                lambda: f"({self.pick('-~!+')} {a})",
                lambda: f"({self.number(depth - 1)} {self.pick(['<', '>=', '==', '!='])} {b})",
                lambda: f"({a} {self.pick(['&&', '||'])} {self.number(depth - 1)})",
                lambda: f"({self.number(depth - 1)} ? {a} : {b})",
                lambda: f"(({self.pick(INTEGERS)}){a})",
                lambda: f"static_cast<{self.pick(['int', 'long long'])}>(bounded({self.real(1)}))",
                lambda: self.pick([f"TWICE({a})", f"narrow({a}, {b})", f"table[{a} & 3]"]),
            ]
        )()

    def real(self, depth):
        if depth <= 0:
            return self.pick(self.pick([self.reals, REAL_LITERALS]))
        a, b = self.real(depth - 1), self.number(depth - 1)
        return self.pick(
            [
                *(f"({a} {op} {b})" for op in "+-*/"),
                *(f"({b} - {a} * {self.real(0)})", f"({self.integer(1)} ? {a} : {b})"),
                *(f"float({b})", f"sqrtf(fabsf({b}))", f"floor({a})", f"roundf({a})", f"(- {a})"),
            ]
        )

    def number(self, depth):
        return self.pick([self.integer, self.integer, self.real])(depth)

    def block(self, depth, in_loop):
        count = self.rng.randint(1, 3)
        return "{\n" + "\n".join(self.statement(depth - 1, in_loop) for _ in range(count)) + "\n}"

    def loop(self, depth):
        k, limit = f"k{depth}", f"({self.integer(1)} & 3)"
        self.read_only.append(k)
        body = self.block(depth, in_loop=True)
        self.read_only.pop()
        return self.pick(
            [
                f"for (int {k} = 0; {k} < {limit}; {k}++) {body}",
                f"{{ int {k} = {limit}; while ({k}--) {body} }}",
                f"{{ short {k} = 0; do {body} while (++{k} < {limit}); }}",
            ]
        )

    def switch(self, depth, in_loop):
        labels = self.rng.sample(["case 0", "case 1", "case 3", "default"], 3)
        cases = (f"{x}: {self.block(depth, in_loop)} {self.pick(['break;', ''])}" for x in labels)
        return f"switch ({self.integer(1)} & 3) {{ {' '.join(cases)} }}"

    def statement(self, depth, in_loop=False):
        target = self.pick(self.integers)
        jump = self.pick(["break", "continue"] if in_loop else ["return"])
        simple = [
            lambda: f"{target} {self.pick(['', '', *'+-*&|^'])}= {self.integer(3)};",
            lambda: f"{target} {self.pick(['<<', '>>', '/', '%'])}= 2 + ({self.integer(1)} & 7);",
            lambda: f"{self.pick(self.reals)} {self.pick(['', *'+-*'])}= {self.number(3)};",
            lambda: self.pick(
                ["u += i++;", "i ^= --*p, u--;", "rotate(i, &u);", "p = table + u % 4;"]
            ),
            lambda: f"if ({self.integer(2)} % 5 == 1) {jump};",
        ]
        block = partial(self.block, depth, in_loop)
        nested = [
            lambda: f"if ({self.number(2)}) {block()}",
            lambda: f"if ({self.integer(1)} & 1) {block()} else {block()}",
            lambda: self.loop(depth),
            lambda: self.switch(depth, in_loop),
        ]
        return self.pick(simple + nested * (depth > 0))()

    def kernel(self, name):
        lines = [
            f'extern "C" __global__ void {name}(const int* x, long long* whole, double* real) {{',
            "const int t = threadIdx.x; int i = x[t]; unsigned u = x[t] >> 9;",
            "short table[4] = {1, -2}, *p = table;",
        ]
        for n in range(OUTPUTS - 4):
            lines.append(f"{self.pick(INTEGERS)} a{n} = x[t] >> {self.pick([0, 8, 20, 28])};")
            self.integers.append(f"a{n}")
        for n in range(OUTPUTS):
            lines.append(f"{self.pick(REALS)} f{n} = x[t] % 1000 * {self.pick(REAL_LITERALS)};")
            self.reals.append(f"f{n}")
        for _ in range(3):  # results are added up, because a `return` may end the kernel early
            lines += [self.statement(2) for _ in range(4)]
            lines += [f"whole[t * {OUTPUTS} + {n}] += {v};" for n, v in enumerate(self.integers)]
            lines += [f"real[t * {OUTPUTS} + {n}] = {v};" for n, v in enumerate(self.reals)]
        return "\n".join([*lines, "}\n"])
