import pytest

from tests.repair.support import POLICY, prose
from warmfront.cache.templates import same_template, sample_lines
from warmfront.wire.blocks import text_block


def sample(text):
    return sample_lines([text_block(text, "system")])


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (f"For Ana, at nine.\n{POLICY}", f"For Bo, at ten.\n{POLICY}", True),
        (f"{POLICY}\n{prose(200, 1)}", f"{POLICY}\n{prose(200, 2)}", True),
        (prose(3_000) + "\nFor Ana, at nine.", prose(3_000) + "\nFor Bo, at ten.", True),
        (prose(150, 1), prose(150, 2), False),
        (f"---\n\n{prose(3, 1)}\n---", f"---\n\n{prose(3, 2)}\n---", False),
    ],
    ids=["a name", "passages", "very long", "unrelated", "only rules in common"],
)
def test_prompts_are_of_one_template_if_they_share_enough_lines(one, other, same):
    assert same_template(sample(one), sample(other)) == same
