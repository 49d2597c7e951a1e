from abtest.cluster.nodes import Need, Node


def test_a_server_that_spans_nodes_gets_one_gpu_type():
    nodes = [Node(str(id), "", {"GPU": 8}, {"GPU": 8}, kind, None) for id, kind in enumerate(["A100", "H100", "H100"])]
    need = Need({"GPU": 8}, 2, None)
    assert need.first_alike(nodes) == nodes[1:]
    assert not need.is_met_by(nodes[:2])
