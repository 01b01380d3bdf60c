"""Writes the section 3 pages from the reference blocks of the public headers.

A block stands before the declarations that it describes:

    /**
     * mpipmem_a, mpipmem_b - what they do, in a line
     *
     * Collective. Then paragraphs, in which `name` is a parameter.
     *
     * Parameters:
     *   name  in   a row for each; a line that is indented further continues it
     *
     * Errors:
     *   MPI_ERR_ARG  any other heading starts a table of two columns
     *
     * See also: mpipmem_c
     */

Each page also shows the header's commented types that its declarations use, and the header's
opening comment from the second paragraph on. Every other name of a call, including a macro that
stands for it, gets a link to its page. A block that disagrees with its declarations is an error.

The build runs this on Python 3.6.
"""

import argparse
import re
import sys
import textwrap
from pathlib import Path

BLOCK = re.compile(r"^/\*\*\n(.*?)^ \*/\n(.*?;)\n\n", re.MULTILINE | re.DOTALL)
TYPE = re.compile(r"^/\*[ \n](?:(?!\*/).)*\*/\ntypedef .*?;(?=\n\n|\nint )", re.M | re.DOTALL)
CALL = re.compile(r"(\w+)\((.*?)\);", re.DOTALL)


def paragraphs(comment: str) -> "list[str]":
    return re.sub(r"(?m)^ \* ?", "", comment).strip("\n").split("\n\n")


def escape(text: str) -> str:
    return re.sub(r"(?m)^(?=[.'])", r"\\&", text.replace("\\", r"\e").replace("-", r"\-"))


def prose(text: str) -> str:
    return re.sub(r"`(\w+)`", r"\\fI\1\\fP", escape(" ".join(text.split())))


def rows(table: str) -> "list[list[str]]":
    """The cells of a table under its heading, which two spaces or more set apart."""
    joined = re.sub(r"\n +", " ", textwrap.dedent(table.split("\n", 1)[1]))
    return [re.split(r"  +", row) for row in joined.split("\n")]


def types_used(code: str, header: str) -> str:
    """The header's commented typedefs that `code` needs, directly or through one another."""
    used = ""
    for typedef in reversed(TYPE.findall(header)):
        name = re.findall(r"\b(mpipmem_\w+)(?:\(|;$)", typedef.split("*/\n", 1)[1])
        if name and re.search(rf"\b{name[-1]}\b", used + code):
            used = f"{typedef}\n\n{used}"
    return used


class Page:
    def __init__(self, comment: str, code: str, header: str, include: str) -> None:
        title, *self.body = paragraphs(comment)
        names, self.summary = " ".join(title.split()).split(" - ")
        self.names = names.split(", ")
        self.see_also = self.body.pop().replace(",", " ").split()[2:]
        self.code, self.header, self.include = code, header, include
        macros = re.findall(r"(?m)^#define (\w+) (\w+)$", header)
        self.macros = [(macro, name) for macro, name in macros if name in self.names]

    def all_names(self) -> "list[str]":
        return self.names + [macro for macro, _ in self.macros]

    def faults(self, known: "set[str]") -> "list[str]":
        calls = CALL.findall(self.code)
        declared = {word for _, inside in calls for word in re.findall(r"(\w+)(?:,|$)", inside)}
        tables = [rows(text) for text in self.body if text.startswith("Parameters:")]
        described = {row[0] for table in tables for row in table if len(row) == 3}
        found = [f"the parameter {name} is not described" for name in declared - described]
        found += [f"there is no parameter {name}" for name in described - declared]
        found += [f"there is no page for {name}" for name in set(self.see_also) - known]
        if self.names != [name for name, _ in calls]:
            found.append("its title does not name the declarations below it")
        if not self.body[0].startswith(("Collective", "Not collective", "Local")):
            found.append("it does not begin with Collective, Not collective or Local")
        return [f"the block of {self.names[0]}: {fault}" for fault in sorted(found)]

    def synopsis(self) -> str:
        macros = "".join(f"\n#define {macro} {name}" for macro, name in self.macros)
        types = types_used(self.code, self.header)
        return f"#include <{self.include}>\n\n{types}{self.code}\n{macros}".rstrip()

    def roff(self, version: str) -> str:
        lines = [f'.TH {self.names[0].upper()} 3 "" "mpipmem {version}"', ".nh", ".ad l"]
        lines += [".SH NAME", ", ".join(self.all_names()) + r" \- " + prose(self.summary)]
        lines += [".SH SYNOPSIS", ".nf", escape(self.synopsis()), ".fi", ".SH DESCRIPTION"]
        for text in self.body:
            heading = re.match(r"(\w+):\n", text)
            if not heading:
                lines += [".PP", prose(text)]
                continue
            lines.append(".SH " + heading.group(1).upper())
            for term, *direction, meaning in rows(text):
                tag = rf"\fI{term}\fP ({direction[0]})" if direction else rf"\fB{term}\fP"
                lines += [".TP", tag, prose(meaning)]
        lines.append(".SH NOTES")
        for text in paragraphs(self.header[len("/*\n") : self.header.index(" */")])[1:]:
            lines += [".PP", prose(text)]
        lines += [".SH SEE ALSO", *(f".BR {name} (3)," for name in self.see_also)]
        return "\n".join([*lines, ".BR mpipmem (7)", ""])


def read(path: Path) -> "list[Page]":
    header = path.read_text(encoding="utf-8")
    include = "mpipmem.h" if path.parent.name == "mpipmem" else path.name
    return [Page(comment, code, header, include) for comment, code in BLOCK.findall(header)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the section 3 pages.")
    parser.add_argument("version")
    parser.add_argument("directory", type=Path)
    parser.add_argument("headers", type=Path, nargs="+")
    arguments = parser.parse_args()

    pages = [page for path in arguments.headers for page in read(path)]
    known = {name for page in pages for name in page.names}
    faults = [fault for page in pages for fault in page.faults(known)]
    if faults:
        sys.exit("\n".join(faults))
    for page in pages:
        first, *others = page.all_names()
        (arguments.directory / f"{first}.3").write_text(page.roff(arguments.version))
        for name in others:
            (arguments.directory / f"{name}.3").write_text(f".so man3/{first}.3\n")


if __name__ == "__main__":
    main()
