"""What the manual states: the table of hints, and its links."""

import re

from cache.crashes import script

from harness import SOURCE, pages


def test_the_manual_has_the_table_of_hints(cluster):
    manual = (SOURCE / "docs/hints.md").read_text()
    assert cluster.tool("info", "--hints").stdout in manual
    (cluster.dir / "hints").write_text(re.search("```ini\n(.*?)```", manual, re.DOTALL)[1])
    steps = ("open,0,world,rw,a.h5", "0/info,0,pmem_failsafe", "0/info,0,pmem_cache_size")
    result = script(cluster.spread(), 2, *steps, hints="hints")
    assert result.stdout.split() == [
        "pmem_failsafe=node,log,checkpoint",
        f"pmem_cache_size={8 << 30}",
    ]


def test_the_manuals_links_lead_somewhere():
    for page in pages():
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page}: {target}"
