import pytest
import torch
from opforge.ops.op_builder import UtilsBuilder

op = UtilsBuilder().load()
SHAPES = [(3, 5), (), (0, 4), (700_001,), (2, 1, 7), (1025, 513)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_flatten_concatenates_and_unflatten_gives_views(device, dtype):
    tensors = [(torch.randn(shape, device=device) * 30).to(dtype) for shape in SHAPES]
    flat = op.flatten(tensors)
    assert flat.dtype == dtype
    assert torch.equal(flat, torch.cat([each.flatten() for each in tensors]))
    views = op.unflatten(flat, tensors)
    assert all(torch.equal(view, each) for view, each in zip(views, tensors, strict=True))
    flat.fill_(3)
    assert all((view == 3).all() for view in views)


def test_flatten_reads_views_in_their_own_order():
    matrix = torch.arange(6.0).view(2, 3)
    assert op.flatten([matrix.T, matrix[:, 1]]).tolist() == [0, 3, 1, 4, 2, 5, 1, 4]
    assert op.flatten((matrix.T,)).tolist() == [0, 3, 1, 4, 2, 5]
    assert op.flatten([torch.tensor([1j]).conj()] * 2).tolist() == [-1j, -1j]


def test_gradients_flow_through_both():
    tensors = [torch.ones(2, requires_grad=True), torch.ones(3, requires_grad=True)]
    op.unflatten(op.flatten(tensors) * torch.arange(5), tensors)[1].sum().backward()
    assert [each.grad.tolist() for each in tensors] == [[0, 0], [2, 3, 4]]


def test_bytes_share_the_tensors_memory_and_keep_it(device):
    values = torch.zeros(3, 2, dtype=torch.int16, device=device)
    alias = op.cast_to_byte_tensor(values[1:])
    alias[2:4] = torch.tensor([1, 2])
    assert (alias.dtype, alias.shape) == (torch.uint8, (8,))
    assert values.tolist() == [[0, 0], [0, 513], [0, 0]]
    odd = [torch.tensor(1.0), torch.tensor([True]), torch.empty(0), torch.ones(1, 4)[:, 2]]
    one = [0, 0, 128, 63]
    assert [each.tolist() for each in op.cast_to_byte_tensor(odd)] == [one, [1], [], one]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("flatten", ([],), "tensors is empty"),
        ("flatten", (torch.ones(2),), "tensors must be a list"),
        ("flatten", ([torch.ones(2), 3],), r"tensors\[1\] must be a tensor"),
        ("flatten", ([torch.ones(2), torch.ones(2).half()],), r"tensors\[1\] is torch.float16"),
        ("flatten", ([torch.ones(2), torch.ones(2, device="meta")],), r"tensors\[1\] is on meta"),
        ("flatten", ([torch.ones(2).to_sparse()],), r"tensors\[0\] is torch.sparse_coo"),
        ("unflatten", (torch.ones(3), [torch.ones(2, 2)]), r"flat is \[3\].* 4 elements"),
        ("cast_to_byte_tensor", ([torch.ones(2, 2).T],), r"tensors\[0\] is not contiguous"),
        ("cast_to_byte_tensor", (torch.tensor([1j]).conj(),), "the conjugate bit"),
        ("cast_to_byte_tensor", ([torch.tensor([1j]).conj().imag],), r"\[0\] has the negative"),
    ],
)
def test_a_wrong_argument_is_named(name, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(op, name)(*arguments)
