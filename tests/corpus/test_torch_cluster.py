"""Its kernels beside its own code for the CPU."""

import pytest
import torch
import torch_cluster


@pytest.fixture
def points():
    return torch.rand(300, 3, generator=torch.Generator().manual_seed(0))


def pairs(edges):
    return sorted(map(tuple, edges.T.tolist()))


@pytest.mark.parametrize(
    "search",
    [
        lambda x: pairs(torch_cluster.knn(x, x[:50], 5)),
        lambda x: pairs(torch_cluster.radius(x, x[:50], 0.2, max_num_neighbors=300)),
        lambda x: torch_cluster.fps(x, ratio=0.25, random_start=False).tolist(),
        lambda x: torch_cluster.nearest(x, x[:20]).tolist(),
        lambda x: torch_cluster.grid_cluster(x, x.new_tensor([0.25] * 3)).tolist(),
    ],
    ids=["knn", "radius", "fps", "nearest", "grid"],
)
def test_a_search(points, search):
    assert search(points.cuda()) == search(points)


@pytest.mark.parametrize("bias", [1, 2])
def test_a_random_walk_follows_edges(points, bias):
    edges = torch_cluster.knn_graph(points.cuda(), 4, flow="target_to_source")
    walks = torch_cluster.random_walk(*edges, torch.arange(300).cuda(), 6, p=bias)
    steps = torch.stack([walks[:, :-1].flatten(), walks[:, 1:].flatten()])
    assert set(pairs(steps)) <= set(pairs(edges))
    assert torch.equal(walks[:, 0].cpu(), torch.arange(300))
