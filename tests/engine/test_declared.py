import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.support import APIS, MESSAGES, Rig, claude, text
from warmfront import Engine, strip

SCAFFOLD = text(2_000, "scaffold") + "\nTicket: "


@pytest.mark.parametrize(("url", "request_of"), APIS, ids=["messages", "chat", "responses"])
def test_a_declared_prefix_is_read_from_the_second_call(url, request_of):
    rig = Rig(url, stable=[SCAFFOLD])
    rig.send(request_of("Triage.", SCAFFOLD + "42"))
    body = request_of("Triage.", SCAFFOLD + "43")
    assert rig.send(body).read >= 2_000
    assert strip(rig.plan.body, stable=[SCAFFOLD]) == body


pieces = st.lists(st.sampled_from(["a", "b", "한", " ", "\n"]), max_size=5).map("".join)


@given(st.lists(pieces, max_size=3), pieces.filter(str.strip))
def test_splitting_is_exact_repeatable_and_undone_by_strip(stable, words):
    body, engine = claude("Be brief.", words), Engine(stable=stable)
    sent = engine.plan(MESSAGES, body).body
    content = sent["messages"][0]["content"]
    fitting = [p for p in stable if p.strip() and words.startswith(p) and words[len(p) :].strip()]
    if fitting and words not in stable:
        assert [block["text"] for block in content] == [head := max(fitting, key=len), words[len(head) :]]
    else:
        assert content == words
    assert engine.plan(MESSAGES, sent).body == sent
    assert strip(sent, stable=stable) == body


def test_one_text_in_place_of_a_list_is_refused():
    with pytest.raises(TypeError, match=r"stable=\[text\]"):
        Engine(stable="a scaffold")
