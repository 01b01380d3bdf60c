"""Writes the library's MPI entry points, or its export list, from mpi.h and *.calls tables.

A table has one entry a line; a line that starts with a space continues the one before.

    include "pmpi/file.h"
    when struct cache_file *file = cache_file_find($1)
    raise core_raise_file($1, error)
    File_sync: cache_file_sync(file)

`when` and `raise` hold for the calls below them, until set again; alone, they are unset. The
entry point evaluates `when`, a condition or the declaration of a pointer. If that is true it
evaluates the call's expression, and hands a nonzero `error` to `raise`; otherwise it passes the
call on to MPI. In an expression $1, $2... are the arguments and $next is the call passed on.
$name is the call's name as a string, and $large is 1 in a large-count variant and 0 elsewhere.

Each call is defined as MPI_X and as PMPI_X, which Fortran bindings call, and likewise X_c unless
that has an entry of its own. Calls that this mpi.h lacks are left out. `pmpi_calls` lists the
names of the others.
"""

import argparse
import re
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Tuple

FIRST_VERSION = "MPIPMEM_1.0"

# src/pmpi/names.c's calls. With a version of ours they would not stand in for the C library's.
UNVERSIONED = ["remove", "rename", "renameat", "renameat2", "unlink", "unlinkat"]


class Call(NamedTuple):
    body: str
    when: str
    raises: str


def read_prototypes(header: Path) -> Dict[str, List[str]]:
    """Maps each function's name to its parameters, renamed a1, a2..."""
    prototypes = {}
    for name, text in re.findall(r"\bint\s+PMPI_(\w+)\s*\(([^().]*)\)", header.read_text()):
        parameters = [] if text.strip() == "void" else text.split(",")
        prototypes[name] = [
            rename(" ".join(parameter.split()), f"a{number}")
            for number, parameter in enumerate(parameters, 1)
        ]
    return prototypes


def rename(parameter: str, name: str) -> str:
    kind, bracket, dimensions = parameter.partition("[")
    words = re.findall(r"\w+|\*", kind)
    named = words[-1] != "*" and len([word for word in words if word != "const"]) > 1
    return " ".join([*(words[:-1] if named else words), name]) + bracket + dimensions


def read_tables(tables: List[Path]) -> Tuple[List[str], Dict[str, Call]]:
    includes, calls = ['"core/base/mpi_next.h"'], {}
    for table in tables:
        setting = {"when": "", "raise": ""}
        text = re.sub(r"\n[ \t]+", " ", re.sub(r"(?m)^#.*$", "", table.read_text()))
        for line in filter(None, map(str.strip, text.splitlines())):
            word, _, rest = line.partition(" ")
            if word == "include":
                includes.append(rest)
            elif word in setting:
                setting[word] = rest
            elif word.endswith(":") and word[:-1] not in calls:
                calls[word[:-1]] = Call(rest, setting["when"], setting["raise"])
            else:
                raise SystemExit(f"{table}: unknown or repeated entry: {line}")
    return includes, calls


def variants(calls: Dict[str, Call], known: Dict[str, List[str]]) -> Iterator[Tuple[str, Call]]:
    for name, call in calls.items():
        if name in known:
            yield name, call
        if f"{name}_c" in known and f"{name}_c" not in calls:
            yield f"{name}_c", call


def define(name: str, call: Call, parameters: List[str]) -> str:
    signature = ", ".join(parameters) or "void"
    arguments = ", ".join(f"a{number + 1}" for number in range(len(parameters)))
    lines = []
    if call.when:
        declared = re.match(r"[\w\s]+\*\s*(\w+)\s*=[^=]", call.when)
        if declared:
            lines.append(f"{call.when};")
        lines += [f"if (!({declared[1] if declared else call.when}))", "    return $next;"]
    if call.raises:
        lines += [f"int error = {call.body};", f"return error ? {call.raises} : MPI_SUCCESS;"]
    else:
        lines.append(f"return {call.body};")
    body = "".join(f"    {line}\n" for line in lines)
    body = body.replace("$next", f"MPI_NEXT({name})({arguments})")
    body = body.replace("$name", f'"MPI_{name}"').replace("$large", str(int(name.endswith("_c"))))
    body = re.sub(r"\$(\d+)", r"a\1", body)
    return (
        f"int MPI_{name}({signature})\n{{\n{body}}}\n"
        f'int PMPI_{name}({signature}) __attribute__((alias("MPI_{name}")));\n'
    )


def all_but(names: List[str], prefix: str = "") -> Iterator[str]:
    """Glob patterns for every symbol that starts with `prefix` and is not one of `names`.

    A version script cannot export a symbol without a version, except by matching it nowhere.
    """
    longer = [name for name in names if name.startswith(prefix) and name != prefix]
    letters = "".join(sorted({name[len(prefix)] for name in longer}))
    if prefix and prefix not in names:
        yield prefix
    yield f"{prefix}[!{letters}]*" if letters else f"{prefix}?*"
    for letter in letters:
        yield from all_but(names, prefix + letter)


def version_script(wrapped: List[str], lists: List[Path]) -> str:
    """A list holds a symbol a line, followed by its version unless that is the first."""
    versions = {FIRST_VERSION: [f"{p}MPI_{name}" for name in wrapped for p in ("", "P")]}
    for path in lists:
        for line in path.read_text().splitlines():
            words = line.partition("#")[0].split()
            if words:
                versions.setdefault([*words, FIRST_VERSION][1], []).append(words[0])
    hidden = "".join(f"    {pattern};\n" for pattern in all_but(UNVERSIONED))
    return "\n".join(
        f"{version} {{\nglobal:\n"
        + "".join(f"    {symbol};\n" for symbol in symbols)
        + (f"local:\n{hidden}}};" if version == FIRST_VERSION else "};")
        for version, symbols in versions.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes MPI entry points on standard output.")
    parser.add_argument("header", type=Path, help="mpi.h, preprocessed")
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--exports", type=Path, nargs="*", help="write the version script")
    options = parser.parse_args()

    prototypes = read_prototypes(options.header)
    includes, calls = read_tables(options.tables)
    wrapped = dict(variants(calls, prototypes))
    if options.exports is not None:
        print(version_script(list(wrapped), options.exports))
        return
    print("/* Written by scripts/wrap.py. */")
    print(*(f"#include {include}" for include in dict.fromkeys(includes)), sep="\n")
    names = "".join(f'    "MPI_{name}",\n' for name in wrapped)
    print(f"\nconst char *const pmpi_calls[] = {{\n{names}    NULL,\n}};")
    for name, call in wrapped.items():
        print("\n" + define(name, call, prototypes[name]), end="")


if __name__ == "__main__":
    main()
