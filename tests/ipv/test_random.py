"""Random loops over aliased arrays, whose patterns change from one iteration to the next."""

import random

from ipv.programs import build, methods, resumed_at

from harness import SOURCE, sample

N, STEPS, SIDE = 2500, 12, 50
POINTERS = ["u", "v", "u", "v", "alias"]


class Writer:
    """Each array has N elements, and indices stay at least 4 from its ends."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def element(self, index):
        return f"{self.pick(*POINTERS)}[{index} + {self.pick(0, 0, 0, 0, -1, 1, -2, 3)}]"

    def assignment(self, index):
        terms = [self.element(index) for _ in range(self.pick(0, 1, 1, 2))]
        value = " + ".join([f"{term} * 0.375" for term in terms] + ["step"])
        guard = self.pick(*[""] * 12, "if (step % 3 == 1) ", f"if (step > 1 && {index} % 5) ")
        return f"{guard}{self.element(index)} = {value};"

    def body(self, index):
        return " ".join(self.assignment(index) for _ in range(self.pick(1, 1, 2, 3)))

    def line(self):
        low = self.pick("4", "4", "4", "4 + step", "n / 2", "n - 40")
        high = self.pick("n - 4", "n - 4", "n - 4", "n - 4 - step * 9", "n / 2 + 7", "30")
        kind, by = self.pick("int", "int", "unsigned", "long"), self.pick(1, 1, 1, 1, 2, 3)
        if self.pick(0, 0, 1):
            return f"for (int i = {high} - 1; i >= {low}; i -= {by}) {{ {self.body('i')} }}"
        return f"for ({kind} i = {low}; i < {high}; i += {by}) {{ {self.body('i')} }}"

    def plane(self):
        rows = f"for (int i = 1; i < {self.pick('m - 1', 'm - 1', '2', 'm - 1 - step')}; i++)"
        columns = f"for (int j = {self.pick(0, 1, 1)}; j < {self.pick('m', 'm - 1', '2')}; j++)"
        loops = self.pick(f"{rows} {columns}", f"{rows} {columns}", f"{columns} {rows}")
        return f"{loops} {{ {self.body('(i * m + j)')} }}"

    def small(self):
        a, b = self.pick(*POINTERS), self.pick(*POINTERS)
        return self.pick(
            self.assignment(self.pick("4", "n - 5", "n / 2", "4 + step")),
            f"for (int i = 0; i < n; i++) sum += {a}[i] * 0.001;",
            f"memmove({a} + {self.pick(0, 1)}, {b} + {self.pick(0, 2)}, (n - 2) * sizeof *u);",
            f"memset({a} + {self.pick(0, 9)}, 0, {self.pick('8', 'n * 4')});",
            f"sum += {a}[(step * 977) % n];",
            f"MPI_Sendrecv({a} + 9, 2, MPI_DOUBLE, 0, 0, {b} + {self.pick(0, 'n - 2')}, 2, "
            "MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);",
            "{ double *last = u; u = v; v = last; }",
        )

    def statement(self):
        when = self.pick("", "", "if (step > 0) ", "if (step > 0) ", "if (step % 4 == 2) ")
        return when + self.pick(self.line, self.plane, self.small)()

    def case(self, name):
        statements = [self.statement() for _ in range(self.pick(2, 3, 4, 6))]
        statements.insert(self.random.randrange(len(statements) + 1), "die_at(step);")
        body = "\n        ".join(statements)
        return f"""
static void {name}(void) {{
    double *u = fresh(n), *v = fresh(n), *volatile hidden = {self.pick("u", "v")}, *alias = hidden;
    double sum = 0;
    int m = n / {SIDE};
#pragma mpipmem persist(u[0:n], v[0:n])
    for (int step = 0; step < STEPS; step++) {{
        {body}
    }}
    show(&sum, sizeof sum);
    finish(u, n);
    finish(v, n);
}}"""


def write_program(path, names):
    cases = "".join(Writer(name).case(name) for name in names)
    table = ", ".join(f"CASE({name})" for name in names)
    path.write_text(f"""#include "{SOURCE}/tests/ipv/cases.h"{cases}
int main(int argc, char **argv) {{
    static const struct test_case cases[] = {{{table}}};
    return run_cases(argc, argv, cases, {len(names)});
}}
""")


def test_random_loops(cluster):
    for batch in range(sample(1, 25)):
        names = [f"random_{batch}_{number}" for number in range(16)]
        write_program(cluster.dir / f"random{batch}.c", names)
        program = build(cluster, cluster.dir / f"random{batch}.c", "-O1")
        plain = cluster.run(None, program.plain, "all", N, -1, 0).stdout.split("case ")[1:]
        whole = cluster.run(None, program.transformed, "all", N, -1, 0, verbose=1)
        assert whole.stdout.split("case ")[1:] == plain
        # Copying is always right, so the test is worth only as much as stays in place.
        found = [methods(report) for report in whole.stderr.split("resumed at")[1:]]
        in_place = [names[i] for i, arrays in enumerate(found) if arrays["u"][0] == "in place"]
        assert len(in_place) >= 4
        for name in in_place[: sample(4, None)]:
            step = random.Random(name).randrange(1, STEPS)
            command = [None, program.transformed, name, N]
            cluster.run(*command, step, 0, check=False, test_power_loss=step)
            result = cluster.run(*command, -1, 0, verbose=1)
            assert result.stdout == "case " + plain[names.index(name)]
            assert resumed_at(result) == [step]
