"""Takes out each fence and flush below some paths in turn, and says which no test catches.

A copy of the tree is built once, below the build directory, with a switch at each such call. One
run of the tests shows which reach a call under MPIPMEM_TEST_POWER_LOSS. Those then run without it,
until one fails. The exit status is 1 if a call can go unnoticed.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent

# What is left of each call when it is taken out.
WITHOUT = {
    "store_flush": "(void)ignore(0, __VA_ARGS__)",
    "store_fence": "ignore(0, __VA_ARGS__)",
    "store_copy": "(void)memcpy(AFTER_MAP(__VA_ARGS__))",
    "store_stream": "(void)memcpy(AFTER_MAP(__VA_ARGS__))",
    "store_fill": "(void)memset(AFTER_MAP(__VA_ARGS__))",
    "backend_flush": "ignore(0, __VA_ARGS__)",
    "backend_flush_directory": "ignore(0, __VA_ARGS__)",
    "backend_flush_parent": "ignore(0, __VA_ARGS__)",
}
CALL = re.compile(rf"\b({'|'.join([*WITHOUT, 'store_persist'])})\(")

# The tests to try, as for ctest -R.
POWER_CUTS = "cut|power|persist_point|another_commit|flushes_its_range"

SWITCHES = """
#pragma once
#pragma GCC system_header
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *dropped_site, *reached_list;

/* Some tests clear their environment. */
__attribute__((constructor)) static void read_switches(void)
{
    dropped_site = getenv("DROPPED_SITE");
    reached_list = getenv("REACHED_SITES");
}

static inline int is_dropped(const char *site, _Atomic int *listed)
{
    if (reached_list && !*listed && getenv("MPIPMEM_TEST_POWER_LOSS")) {
        int fd = open(reached_list, O_WRONLY | O_APPEND);
        *listed = dprintf(fd, "%s\\n", site);
        close(fd);
    }
    return dropped_site && strcmp(site, dropped_site) == 0;
}

static inline int ignore(int result, ...) { return result; }

#define IS_DROPPED(site) __extension__({ static _Atomic int listed; is_dropped(site, &listed); })
#define AFTER_MAP(map, ...) (ignore(0, map), FIRST(__VA_ARGS__)), REST(__VA_ARGS__)
#define FIRST(first, ...) first
#define REST(first, ...) __VA_ARGS__
#define SWITCHED_store_persist(site, map, ...) \\
    (SWITCHED_store_flush(site " flush", map, __VA_ARGS__), \\
     SWITCHED_store_fence(site " fence", map))
""" + "".join(
    f"#define SWITCHED_{name}(site, ...) (IS_DROPPED(site) ? {rest} : {name}(__VA_ARGS__))\n"
    for name, rest in WITHOUT.items()
)


@dataclass
class Test:
    name: str
    seconds: float
    reached: set[str]
    catches: int = 0


def add_switches(name: str, text: str, sites: list[str]) -> str:
    """Calls are indented, which tells them from declarations."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if not line.startswith(" ") or line.lstrip().startswith(("* ", "/*")):
            continue

        def switch(call: re.Match[str], number: int = number) -> str:
            site = f"{name}:{number + 1}:{call.start() + 1} {call[1]}"
            sites.extend([f"{site} flush", f"{site} fence"] if "persist" in call[1] else [site])
            return f'SWITCHED_{call[1]}("{site}", '

        lines[number] = CALL.sub(switch, line)
    switched = "\n".join(lines)
    return text if switched == text else f'#include "switches.h"\n#line 1\n{switched}'


def update(path: Path, contents: bytes) -> None:
    """Leaves an unchanged file alone, so that a second run builds little."""
    if not path.exists() or path.read_bytes() != contents:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def copy_tree(copy: Path, paths: list[Path]) -> list[str]:
    """Returns the sites."""
    sites: list[str] = []
    for name in output("git", "-C", SOURCE, "ls-files", "-co", "--exclude-standard").splitlines():
        file = SOURCE / name
        if not file.exists():
            continue
        contents = file.read_bytes()
        if file.suffix in (".c", ".h") and any(map(file.is_relative_to, paths)):
            contents = add_switches(name, contents.decode(), sites).encode()
        update(copy / name, contents)
        (copy / name).chmod(file.stat().st_mode)
    update(copy / "src/switches.h", SWITCHES.encode())
    return sites


def make(copy: Path, like: Path) -> Path:
    build = copy / "build"
    if not (build / "Makefile").exists():
        build.mkdir(exist_ok=True)
        flags = shlex.split(output(like / "config.status", "--config"))
        subprocess.run(["autoreconf", "--install", copy], check=True, capture_output=True)
        subprocess.run(["../configure", "--quiet", *flags], cwd=build, check=True)
    output("make", "-s", "-C", build, f"-j{os.cpu_count()}", "check", "CTEST=true")
    return build


def passes(build: Path, test: str, **switches: str) -> bool:
    env = {**os.environ, "PYTEST_ADDOPTS": "--exitfirst --tb=no", **switches}
    command = ["ctest", "--test-dir", str(build), "-R", f"^{re.escape(test)}$"]
    return subprocess.run(command, env=env, capture_output=True, check=False).returncode == 0


def survey(build: Path, pattern: str) -> list[Test]:
    tests, reached = [], build / "reached"
    listing = output("ctest", "--test-dir", build, "-N", "-R", pattern)
    for name in re.findall(r"#\d+: (\S+)", listing):
        reached.write_text("")
        start = time.monotonic()
        if not passes(build, name, REACHED_SITES=str(reached)):
            sys.exit(f"{name} fails with nothing taken out")
        tests.append(Test(name, time.monotonic() - start, set(reached.read_text().splitlines())))
    return tests


def try_without(build: Path, site: str, tests: list[Test]) -> bool:
    reaching = [test for test in tests if site in test.reached]
    for test in sorted(reaching, key=lambda test: test.seconds / (1 + test.catches)):
        if not passes(build, test.name, DROPPED_SITE=site):
            test.catches += 1
            print(f"caught       {site}: {test.name}", flush=True)
            return True
    print(f"{'NOT CAUGHT ' if reaching else 'NOT REACHED'}  {site}", flush=True)
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", help="files or folders of src")
    parser.add_argument("--tests", default=POWER_CUTS, help="as for ctest -R")
    parser.add_argument("--sites", default="", help="only the calls that this expression finds")
    parser.add_argument("--build", type=Path, default=SOURCE / "build", help="a configured tree")
    options = parser.parse_args()

    like = options.build.resolve()
    copy = like / "drop-flushes"
    sites = copy_tree(copy, [path.resolve() for path in options.paths])
    sites = [site for site in sites if re.search(options.sites, site)]
    if not sites:
        parser.error("there is no such fence or flush")
    build = make(copy, like)
    tests = survey(build, options.tests)
    caught = sum(try_without(build, site, tests) for site in sites)
    print(f"{caught} of {len(sites)} caught")
    return caught < len(sites)


if __name__ == "__main__":
    sys.exit(main())
