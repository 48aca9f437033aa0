"""The corners of routing and resuming: joins, deferred nodes, order, and early answers."""

import pytest

from steploop.engine import END, START, Command, RetryPolicy, Send, interrupt
from support.graphs import THREAD, graph, logs, questions, saved


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def with_deferred(edges, **nodes):
    return graph(edges, **nodes).add_node("late", logs("late"), defer=True).add_edge("a", "late")


def test_an_edit_keeps_a_complete_join_due():
    builder = graph("^>a ^>b c>d", join=logs("join")).add_edge(["a", "b"], "join")
    for as_node, due in [("d", ("join",)), ("c", ("d", "join"))]:
        app = saved(builder, interrupt_before=["join"])
        app.invoke({}, THREAD)
        app.update_state(THREAD, {"n": 1}, as_node=as_node)
        assert app.get_state(THREAD).next == due
        assert app.invoke(None, THREAD)["log"] == ["a", "b", *due]


def test_an_edit_keeps_a_deferred_node_that_was_due():
    app = saved(with_deferred("^>a", other=logs("other")), interrupt_before=["late"])
    app.invoke({}, THREAD)
    app.update_state(THREAD, None, as_node="other")
    assert app.invoke(None, THREAD)["log"] == ["a", "late"]


def test_an_edit_that_leads_only_to_a_kept_join_releases_the_deferred_nodes():
    builder = with_deferred("^>a ^>b c>join").add_edge(["a", "b"], "join")
    app = saved(builder, interrupt_before=["join"])
    app.invoke({}, THREAD)
    assert app.get_state(THREAD).next == ("join",)
    app.update_state(THREAD, None, as_node="c")
    assert app.get_state(THREAD).next == ("join", "late")


def test_an_edit_as_a_source_of_a_complete_join_runs_its_target_once():
    builder = graph("^>a ^>b", join=logs("join")).add_edge(["a", "b"], "join")
    app = saved(builder, interrupt_before=["join"])
    app.invoke({}, THREAD)
    app.update_state(THREAD, None, as_node="a")
    assert app.invoke(None, THREAD)["log"] == ["a", "b", "join"]


def test_new_input_keeps_half_a_join_and_the_deferred_nodes():
    builder = with_deferred("a>stop", b=logs("b"), join=logs("join")).add_edge(["a", "b"], "join")
    builder.add_conditional_edges(START, lambda state: state["value"])
    app = saved(builder, interrupt_before=["stop"])
    app.invoke({"value": "a"}, THREAD)
    assert app.invoke({"value": "b"}, THREAD)["log"] == ["a", "b", "join", "late"]


def test_tasks_start_and_are_listed_sends_first_then_as_their_nodes_were_added():
    builder = graph("^>z ^>a", z=asks("z"), a=asks("a"), m=asks("m"))
    app = saved(builder.add_conditional_edges(START, lambda state: Send("m", {})))
    assert questions(app.invoke({}, THREAD)) == ["m", "z", "a"]
    assert app.get_state(THREAD).next == ("m", "z", "a")


def test_a_pause_shows_what_its_finished_siblings_wrote_and_a_resume_marks_them_cached():
    app = saved(graph("^>a ^>b", b=asks("?")))
    chunks = list(app.stream({"n": 0}, THREAD, stream_mode="values"))
    assert [chunk["log"] for chunk in chunks] == [[], [], ["a"]]
    assert app.invoke(None, THREAD)["log"] == ["a"]
    assert list(app.stream(Command(resume="b"), THREAD)) == [
        {"a": {"log": ["a"]}, "__metadata__": {"cached": True}},
        {"b": {"log": ["b"]}},
    ]


def test_a_pause_beside_a_silent_sibling_streams_no_further_state():
    app = saved(graph("^>a ^>b", a=lambda state: None, b=asks("?")))
    assert questions(list(app.stream({"n": 0}, THREAD, stream_mode="values"))[-1]) == ["?"]


def test_a_finished_sibling_keeps_its_routers_choice_and_its_jump():
    nodes = {"a": lambda s: Command(goto="y"), "b": asks("?"), "x": logs("x"), "y": logs("y")}
    app = saved(graph("^>a ^>b", **nodes).add_conditional_edges("a", lambda state: "x"))
    app.invoke({}, THREAD)
    assert app.invoke(Command(resume="b"), THREAD)["log"] == ["b", "x", "y"]


def test_a_command_adds_its_jump_to_the_step_that_it_resumes():
    app = saved(graph("^>a", b=logs("b")), interrupt_before=["a"])
    app.invoke({}, THREAD)
    assert app.invoke(Command(goto="b"), THREAD)["log"] == ["a", "b"]


def test_an_early_answer_is_saved_and_serves_only_the_step_that_it_resumes():
    twice = lambda state: {"log": [interrupt("one"), interrupt("two")]}  # noqa: E731
    app = saved(graph("^>a", a=twice), interrupt_before=["a"])
    app.invoke({}, THREAD)
    assert questions(app.invoke(Command(resume=1), THREAD)) == ["two"]
    assert app.invoke(Command(resume=2), THREAD)["log"] == [1, 2]

    app = saved(graph("^>a a>b", b=asks("?")), interrupt_before=["a"])
    app.invoke({}, THREAD)
    assert questions(app.invoke(Command(resume="too early"), THREAD)) == ["?"]


def test_a_retry_gets_the_same_answer_again():
    failures = [ConnectionError()]

    def flaky(state):
        answer = interrupt("?")
        if failures:
            raise failures.pop()
        return {"log": [answer]}

    builder = graph("").add_node(flaky, retry_policy=RetryPolicy(0, jitter=False))
    app = saved(builder.add_edge(START, "flaky"))
    app.invoke({}, THREAD)
    assert app.invoke(Command(resume="yes"), THREAD)["log"] == ["yes"]


def test_a_router_on_the_input_may_ask_fail_and_resume():
    outcomes = iter([[], ["a"]])

    def choose(state):
        index = interrupt("which?")
        return next(outcomes)[index]

    app = saved(graph("", a=logs("a")).add_conditional_edges(START, choose))
    assert questions(app.invoke({"log": ["in"]}, THREAD)) == ["which?"]
    assert app.get_state(THREAD).next == (START,)
    with pytest.raises(IndexError):
        app.invoke(Command(resume=0), THREAD)
    assert app.invoke(None, THREAD)["log"] == ["in", "a"]


def test_new_input_does_not_inherit_the_answers_to_the_last_one():
    app = saved(graph("", a=logs("a")).add_conditional_edges(START, lambda s: interrupt("which?")))
    app.invoke({}, THREAD)
    with pytest.raises(ValueError, match="not a node"):
        app.invoke(Command(resume="ghost"), THREAD)
    assert questions(app.invoke({}, THREAD)) == ["which?"]


def deferred_join(edges):
    return graph(edges).add_node("join", logs("join"), defer=True).add_edge(["a", "b"], "join")


@pytest.mark.filterwarnings("error")  # a join that began again would warn that it still waits
def test_a_join_begins_again_only_once_its_target_has_run():
    app = deferred_join("^>a ^>b ^>c c>a").compile()
    assert app.invoke({})["log"] == ["a", "b", "c", "a", "join"]


@pytest.mark.filterwarnings("ignore:The run ended")
def test_a_join_makes_its_target_due_once():
    app = saved(deferred_join("^>a ^>b b>c d>e"), interrupt_before=["c"])
    app.invoke({}, THREAD)
    app.update_state(THREAD, None, as_node=END)
    app.update_state(THREAD, None, as_node="d")
    assert app.invoke(None, THREAD)["log"] == ["a", "b", "e"]


def test_warnings_point_at_the_users_own_line():
    builder = graph("^>a", a=lambda s: {"typo": 1}, b=logs("b"), c=logs("c"))
    app = saved(builder.add_edge(["a", "b"], "c"))
    with pytest.warns(UserWarning) as caught:
        list(app.stream({"extra": 1}, THREAD))
        app.invoke(Command(resume="late"), THREAD)
    assert len(caught) == 5 and {warning.filename for warning in caught} == {__file__}


def test_a_command_may_add_a_jump_while_the_input_waits_for_its_router():
    builder = graph("", a=logs("a"), b=logs("b"))
    app = saved(builder.add_conditional_edges(START, lambda state: interrupt("which?")))
    app.invoke({"log": ["in"]}, THREAD)
    assert app.invoke(Command(resume="a", goto="b"), THREAD)["log"] == ["in", "a", "b"]
