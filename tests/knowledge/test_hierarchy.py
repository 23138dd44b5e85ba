import networkx as nx
import numpy as np
import pytest

import neurometa as nm
from neurometa.errors import InputError
from tests.knowledge.hierarchies import CLASSES, HIERARCHY


def test_sizes_and_lineages_agree_with_networkx_on_random_dags():
    for seed in range(10):
        edges = nx.gnp_random_graph(14, 0.25, seed=seed).edges
        graph = nx.DiGraph(sorted(edge) for edge in edges)
        hierarchy = nm.Hierarchy(graph)
        leaves = {node for node in graph if not graph.out_degree(node)}
        assert hierarchy.leaves == leaves
        for node in graph:
            assert hierarchy.size(node) == len(leaves & {node, *nx.descendants(graph, node)})
            lineage = hierarchy.lineage(node)
            assert set(lineage) == {node, *nx.ancestors(graph, node)}
            for at, lower in enumerate(lineage):
                assert nx.ancestors(graph, lower).isdisjoint(lineage[:at])
            path = hierarchy.path(node)
            assert nx.is_path(graph, path)
            assert (graph.in_degree(path[0]), path[-1]) == (0, node)


def test_levels_repeat_a_shallow_label():
    assert HIERARCHY.levels(["cairn", "car"]).tolist() == [
        ["thing", "animal", "dog", "terrier", "cairn"],
        ["thing", "car", "car", "car", "car"],
    ]
    assert HIERARCHY.levels([]).shape == (0, 5)
    assert HIERARCHY.levels(np.array([CLASSES] * 3)).shape == (3, 6, 5)


def test_levels_name_an_unknown_label():
    with pytest.raises(InputError, match="Did you mean 'beagle'"):
        HIERARCHY.levels(["bagle"])


def test_the_edges_that_heads_must_follow_make_them_agree():
    knowledge = nm.Knowledge(hierarchy=HIERARCHY, rules={"agree": "is_a(fine, coarse)"})
    coarse_classes = ["dog", "pet", "car"]
    rng = np.random.default_rng(0)
    fine, coarse = rng.dirichlet(np.ones(6), 50), rng.dirichlet(np.ones(3), 50)
    predictions = nm.Predictions.from_probs(
        {"fine": fine, "coarse": coarse}, classes={"fine": CLASSES, "coarse": coarse_classes}
    )
    outcome = nm.reasoners.MostProbable(knowledge).repair(predictions)
    allowed = [[HIERARCHY.is_a(f, c) for c in coarse_classes] for f in CLASSES]
    best = (fine[:, :, None] * coarse[:, None] * allowed).reshape(50, -1).argmax(axis=1)
    assert outcome.labels["fine"].tolist() == [CLASSES[at // 3] for at in best]
    assert outcome.labels["coarse"].tolist() == [coarse_classes[at % 3] for at in best]


def test_a_hierarchy_that_is_one_long_chain_is_refused(monkeypatch):
    monkeypatch.setattr("neurometa.knowledge.hierarchy.MAX_ANCESTORS", 1000)
    assert nm.Hierarchy(dict.fromkeys(range(1, 400), 0)).is_a(399, 0)
    with pytest.raises(nm.errors.LimitError, match="alone has 44 ancestors"):
        nm.Hierarchy({node + 1: node for node in range(400)})
