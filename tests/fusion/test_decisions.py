"""Decisions, cuts, forcing and policies of one's own. These tests need no device."""

import runpy
from pathlib import Path

import pytest

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.fusion.plan import Memory

POLICIES = ("auto", "acl", "none")


def chain():
    sketch = dfx.Sketch()
    x = sketch.input("x", (16, 16))
    first = ops.matmul(x, x, name="product")
    sketch.output("y", ops.tanh(ops.add(first, x, name="shifted"), name="squashed"))
    return sketch


def operators(plan):
    return [group.operators for group in plan.groups]


@pytest.mark.parametrize("policy", POLICIES)
def test_every_edge_has_one_true_decision(policy):
    plan = gallery.transformer_block().fuse(policy, target="cpu")
    decided = [
        (d.producer, d.consumer, d.tensor, d.fused) for d in plan.decisions if not d.siblings
    ]
    expected = [
        (
            producer.name,
            consumer.name,
            tensor.name,
            not any(tensor in g.inputs for g in plan.groups if consumer in g.components),
        )
        for producer, consumer, tensor in plan.graph.dag.edges(keys=True)
    ]
    assert sorted(decided) == sorted(expected)
    assert all(d.rule and d.reason.endswith(".") for d in plan.decisions)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_trace_replays_from_singles_to_the_groups(policy):
    plan = gallery.transformer_block().fuse(policy, target="cpu")
    assert sorted(plan.replay(0)) == sorted((c.name,) for c in plan.graph.components)
    final = [tuple(c.name for c in group.components) for group in plan.groups]
    assert plan.replay(len(plan.decisions)) == final


def test_memory_kinds():
    plan = chain().fuse(cut=["shifted"])
    kinds = {tensor.name: memory for tensor, memory in plan.memory.items()}
    assert kinds == {
        "x": Memory.USER,
        "product": Memory.VIRTUAL,
        "shifted": Memory.AUXILIARY,
        "squashed": Memory.USER,
    }
    assert plan.cost.bytes == 4 * 16 * 16 * 4


@pytest.mark.parametrize("cut", ["product", ["product"], [("product", "shifted")]])
def test_a_cut_is_a_boundary(cut):
    plan = chain().fuse(cut=cut)
    assert operators(plan) == [("product",), ("shifted", "squashed")]
    assert "cut=" in plan.why("product")


def test_a_cut_holds_against_a_way_around_it():
    sketch = dfx.Sketch()
    first = ops.exp(sketch.input("x", 8), name="first")
    sketch.output("y", ops.add(first, ops.tanh(first, name="second"), name="sum"))
    assert len(sketch.fuse(cut=[("first", "sum")]).groups) == 2


def test_the_cost_model_refuses_with_its_numbers_and_force_overrides_it():
    sketch = gallery.fusion_loses()
    plan = sketch.fuse(target="cpu")
    (refused,) = [d for d in plan.decisions if not d.fused]
    assert (refused.verdict, refused.rule) == ("not worth it", "cost_model")
    assert refused.together.seconds > refused.apart.seconds
    assert "force=['gain']" in plan.why("gain")
    assert len(sketch.fuse(target="cpu", force=["gain"]).groups) == 1


def test_forcing_the_illegal_gives_the_reason():
    sketch = dfx.Sketch()
    x = sketch.input("x", (8, 8))
    sketch.output("y", ops.softmax(ops.matmul(x, x, name="product")))
    with pytest.raises(dfx.Error, match=r"cannot be forced.*needs whole rows"):
        sketch.fuse(force=["product"])


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (lambda x: ops.tanh(x) @ x, "complex_first"),
        (lambda x: (t := ops.tanh(x)) * t, "linear"),
        (lambda x: ops.softmax(x + 1), "unfusable"),
        (lambda x: ops.tanh(x[:1]) + x, "same_shape"),
        (lambda x: ops.tanh(x) + ops.exp(x), "one_chain"),
    ],
)
def test_acl_opens_a_kernel_and_names_its_rule(build, rule):
    sketch = dfx.Sketch()
    sketch.output("y", build(sketch.input("x", (8, 8))))
    assert {d.rule for d in sketch.fuse("acl").decisions if not d.fused} == {rule}


def test_acl_holds_32_operators():
    sketch = dfx.Sketch()
    x = sketch.input("x", 8)
    for _ in range(40):
        x = ops.tanh(x)
    sketch.output("y", x)
    assert [len(names) for names in operators(sketch.fuse("acl"))] == [32, 8]


def test_a_policy_of_ones_own():
    def no_tanh(candidate):
        if candidate.consumer.operator.type == "tanh":
            return dfx.not_worth_it("tanh runs alone.")

    plan = chain().fuse(dfx.Policy("mine", [no_tanh, dfx.rules.cost_model]))
    assert operators(plan) == [("product", "shifted"), ("squashed",)]
    assert [(d.rule, d.reason) for d in plan.decisions if not d.fused] == [
        ("no_tanh", "tanh runs alone.")
    ]


def test_no_policy_can_waive_legality():
    plan = gallery.mlp().fuse(dfx.Policy("anything", []))
    assert len(plan.groups) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"policy": "best"}, "no policy 'best'"),
        ({"policy": dfx.Policy("odd", [lambda candidate: False])}, "must return None"),
        ({"cut": ["prodcut"]}, "no tensor 'prodcut'"),
        ({"cut": [("product", "squashed")]}, "no operator edge"),
        ({"force": 3}, "takes a list"),
        ({"target": "abacus"}, "Profiles need no device"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(dfx.Error, match=words):
        chain().fuse(**options)


def test_a_sketch_without_outputs_says_so():
    with pytest.raises(dfx.Error, match="no output"):
        dfx.Sketch().fuse()


def test_the_manual_lists_todays_rules():
    table = runpy.run_path(str(Path(__file__).parents[1] / "rule_table.py"))
    assert table["PAGE"].read_text() == table["page"](), "run python tests/rule_table.py"
