import re

from support import ROOT

from compare_accuracy.base.facts import fact
from compare_accuracy.render.answers import TEMPLATES, say

SOURCE = "".join(
    path.read_text()
    for path in (ROOT / "compare_accuracy").rglob("*.py")
    if path.parts[-2:] != ("render", "answers.py")
)


def test_each_fact_has_its_words_and_each_wording_is_used():
    assert set(re.findall(r'\bfact\(\s*"(\w+)"', SOURCE)) <= TEMPLATES.keys()
    stems = {re.sub("_(found|source)$", "", kind) for kind in TEMPLATES}  # Of a hazard's kind.
    assert [stem for stem in stems if f'"{stem}"' not in SOURCE and f"{stem}_" not in SOURCE] == []


def test_users_text_is_no_template():
    said = say(fact("counterpart", place=["/a/op.py", 3], text="f'{x!r:>3}'"))
    assert said == "The reference, at op.py:3: f'{x!r:>3}'"
