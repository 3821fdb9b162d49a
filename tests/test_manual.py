"""The manual's examples run, and its reference is whole. `make docs` checks its links."""

import re

import pytest
from helpers import ROOT, torchaudio

import filterbank
from experiments.shared import pages

JOBS = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/guides/*.md"))]
OTHERS = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page not in JOBS]


@pytest.mark.parametrize("page", JOBS, ids=lambda page: page.stem)
@pytest.mark.slow
def test_the_tutorial_and_each_guide_can_be_followed(page, tmp_path):
    if "import torchaudio" in page.read_text("utf-8"):
        torchaudio()
    assert pages.follow(page, tmp_path) >= 3


@pytest.mark.parametrize("page", [p for p in OTHERS if "```python" in p.read_text("utf-8")], ids=lambda page: page.stem)
def test_the_other_pages_python_runs(page, tmp_path):
    assert pages.follow(page, tmp_path, commands=False)


def test_the_readme_s_links_lead_somewhere():
    links = re.findall(r"\]\(([^)#:]+)[#)]", (ROOT / "README.md").read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_reference_has_the_whole_public_surface_and_each_entry_has_a_description():
    text, missing = (ROOT / "docs/api.md").read_text("utf-8"), []
    for part in ("", "io", "losses", "metrics", "plot", "export", "training", "presets"):
        module = getattr(filterbank, part) if part else filterbank
        for name in (name for name in module.__all__ if callable(getattr(module, name))):
            entry = re.search(rf":: {module.__name__}\.{name}\n(?:   :members: (.*))?", text)
            value = getattr(module, name)
            members = [getattr(value, member) for member in entry[1].split(", ")] if entry and entry[1] else []
            if not entry or not all(each.__doc__ for each in (value, *members)):
                missing.append(name)
    assert missing == []
