"""Launches the kernels of tests/data/sources from Python."""

import ctypes
import dataclasses
import gc
import math
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import opforge
import pytest
import torch

SOURCES = Path(__file__).resolve().parents[1] / "data/sources"
ONE = {"grid": 1, "block": 1}
NO_OPERATORS = [
    f"__CUDA_NO_{kind}_OPERATORS__" for kind in ("HALF", "HALF2", "BFLOAT16", "BFLOAT162")
]


@pytest.fixture
def extension():
    return opforge.load(SOURCES / "extension.cu")


@pytest.fixture
def textbook():
    return opforge.load(SOURCES / "textbook.cu")


@pytest.fixture
def layer():
    return opforge.load(SOURCES / "layer/layer.cu", include_folders=[SOURCES / "layer/include"])


def assert_as_close_as_torch(result, formula, *inputs):
    """Allows twice the error that PyTorch makes in the same dtype."""
    exact = formula(*(each.double() for each in inputs))
    allowed = 2 * (formula(*inputs).double() - exact).abs().max()
    assert (result.double() - exact).abs().max() <= allowed


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_pytorch_extension_runs_unedited(extension, cuda, dtype):
    x, weight = (
        torch.randn(7, 1000, device=cuda).to(dtype),
        torch.randn(1000, device=cuda).to(dtype),
    )
    out = torch.full_like(x, math.nan)
    extension.rms_norm(out, x, weight, 1000, eps=1e-6, grid=7, block=128)
    assert_as_close_as_torch(
        out, lambda x, w: x * (x.square().mean(1, keepdim=True) + 1e-6).rsqrt() * w, x, weight
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_kernel_for_pytorchs_dispatch_gets_its_types(extension, cuda, dtype):
    x = torch.randn(5000, device=cuda).to(dtype)
    expected = torch.nn.functional.leaky_relu(x, 0.25)
    extension.leaky(count=len(x), slope=0.25, x=x, grid=3, block=128)
    assert torch.equal(x, expected)


def test_template_arguments_come_by_name_by_place_or_from_dtypes(layer, cuda):
    values, result = (
        torch.tensor([3, 9, 4], device=cuda),
        torch.zeros(1, dtype=torch.int64, device=cuda),
    )
    for kernel, keywords, expected in [
        (layer.Fold, {}, 16),
        (layer.Fold[torch.int64], {"Op": "nn::detail::Bigger"}, 9),
        (layer.Fold, {"kRepeat": 3}, 42),
        (layer.Fold.specialize(T=np.int64, kRepeat=2), {}, 29),
        (layer["nn::detail::Fold<long, std::multiplies<long>>"], {}, 108),
        (layer.Largest, {}, 9),
    ]:
        kernel(values, 3, result, **keywords, **ONE)
        assert result.item() == expected


def test_an_overload_is_chosen_by_the_arguments(layer, cuda):
    for dtype, arguments, expected in [
        (torch.float32, {"value": 2}, [2, 2]),
        (torch.int32, {"value": 2}, [3, 3]),
        (torch.int64, {"kStep": 5}, [0, 5]),
    ]:
        out = torch.zeros(2, dtype=dtype, device=cuda)
        layer.Fill(out, **arguments, grid=1, block=2)
        assert out.tolist() == expected
    with pytest.raises(TypeError, match=r"no kernel named Fill can take \(float16\*, int\)"):
        layer.Fill(out.half(), 1, **ONE)


@dataclasses.dataclass
class Options:
    scale: float = 2
    activation: int = 1
    bias: tuple = (1, 2, 3)
    negate: bool = True
    shift: tuple = (0, 0.25)


def test_a_struct_is_a_dict_a_tuple_an_object_or_its_bytes(layer, cuda):
    for options in (Options(), dataclasses.asdict(Options()), dataclasses.astuple(Options())):
        x = torch.tensor([1.0, -9, 3], device=cuda)
        layer.Apply({"data": x, "shape": (1, 3)}, options, **ONE)
        assert x.tolist() == [-3.5, 0, -9.5]
    out = torch.zeros(1, dtype=torch.int32, device=cuda)
    record = np.array((2, 40), dtype=[("tag", "i1"), ("value", "i4")])[()]
    for packed in ((2, 40), record, record.tobytes()):
        layer.Unpack(packed, out.zero_(), **ONE)
        assert out.item() == 42


def test_a_launch_raises_the_version_of_what_it_may_write(textbook, layer, cuda):
    out, x = torch.ones(4, device=cuda), torch.ones(4, device=cuda)
    textbook.convolve(out, x, 4, **ONE)
    assert (out._version, x._version) == (1, 0)
    with pytest.raises(ValueError, match="threads"):
        textbook.convolve(out, x, 4, grid=1, block=2048)
    assert out._version == 1
    layer.Apply({"data": x, "shape": (1, 3)}, Options(), **ONE)
    assert x._version == 1
    assert textbook.read("taps", torch.empty(5))._version == 1
    with torch.inference_mode():
        inferred = torch.zeros(1, device=cuda)
    layer.Fill(inferred, 2.0, **ONE)
    assert inferred.item() == 2


def test_a_kernel_that_only_reads_a_saved_tensor_does_not_spoil_the_backward_pass(cuda):
    copy = opforge.compile("__global__ void copy(float* to, float* from) { *to = *from; }").copy
    x = torch.ones(1, device=cuda, requires_grad=True)
    y, out = x.exp(), torch.zeros(1, device=cuda)
    copy(out, y, **ONE)
    y.backward()
    assert x.grad == out


def test_a_tensor_with_the_negative_or_the_conjugate_bit_is_refused(cuda):
    copy = opforge.compile("__global__ void copy(float* to, const float2* x) { *to = x->y; }").copy
    out, x = torch.zeros(1, device=cuda), torch.tensor([2j], device=cuda)
    with pytest.raises(ValueError, match="'x' has the negative or the conjugate bit"):
        copy(out, x.conj(), **ONE)
    with pytest.raises(ValueError, match="'to' has the negative or the conjugate bit"):
        copy(x.conj().imag, x, **ONE)
    copy(out, x.conj().resolve_conj(), **ONE)
    assert out.item() == -2


def test_a_variable_takes_no_tensor_with_the_negative_bit(textbook):
    for copy in (textbook.write, textbook.read):
        with pytest.raises(ValueError, match="'taps' was given a tensor that has the negative"):
            copy("taps", torch.tensor([1j]).conj().imag)


def test_a_texture_is_cupys_object_or_its_handle(cuda):
    cupy = pytest.importorskip("cupy")
    texture, runtime = cupy.cuda.texture, cupy.cuda.runtime
    values = cupy.arange(4, dtype=cupy.float32)
    channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    resource = texture.ResourceDescriptor(
        runtime.cudaResourceTypeLinear, arr=values, chDesc=channel, sizeInBytes=values.nbytes
    )
    image = texture.TextureObject(
        resource, texture.TextureDescriptor(readMode=runtime.cudaReadModeElementType)
    )
    source = """__global__ void fetch(float* out, cudaTextureObject_t image) {
      *out += tex1Dfetch<float>(image, 3);
    }"""
    fetch, out = opforge.compile(source).fetch, torch.zeros(1, device=cuda)
    fetch(out, image, **ONE)
    fetch(out, image.ptr, **ONE)
    assert out.item() == 6


def test_a_wrong_member_is_named(layer, cuda):
    x = torch.ones(3, device=cuda)
    for view, options, error, message in [
        ((x.cpu(), (1, 3)), Options(), ValueError, "'view.data' is on the CPU"),
        ((x, (1, 2**31)), Options(), ValueError, "'view.shape.cols' takes int, which cannot"),
        ((x, (1, 3)), Options(bias=(1, "2")), TypeError, r"'options.bias\[1\]' takes double"),
        ((x, (1, 3)), {"scale": 1}, TypeError, "scale, activation, bias, negate, shift"),
        (b"short", Options(), TypeError, "of 5 bytes, not 16"),
    ]:
        with pytest.raises(error, match=message):
            layer.Apply(view, options, **ONE)
    assert x.tolist() == [1, 1, 1]


def test_a_wrong_argument_is_named_and_changes_nothing(textbook, cuda):
    out, x = torch.ones(4, device=cuda), torch.ones(4, device=cuda)
    for arguments, keywords, error, message in [
        (
            (out, x),
            {},
            TypeError,
            r"'n' is missing. It takes \(float\* out, const float\* in, int n\)",
        ),
        ((out, x, 4, 4), {}, TypeError, "was given 4 arguments"),
        ((out, x, 4), {"m": 4}, TypeError, "has no parameter 'm'"),
        ((out, x, 4), {"n": 4}, TypeError, "'n' was given twice"),
        ((out, x.half(), 4), {}, TypeError, r"'in' takes const float\*, .* array of float16"),
        ((out, x.int(), 4), {}, TypeError, "array of int32"),
        ((out, x.cpu(), 4), {}, ValueError, "'in' is on the CPU"),
        ((out, x.cpu().numpy(), 4), {}, ValueError, "'in' is on the CPU"),
        ((out, x[::2], 2), {}, ValueError, "'in' is not contiguous"),
        ((out, x.data_ptr(), 4), {}, TypeError, "'in' takes const float"),
        ((out, x, 4.0), {}, TypeError, "'n' takes int, and was given float64"),
        ((out, x, 2**31), {}, ValueError, "'n' takes int, which cannot hold 2147483648"),
        ((out, x, 2**80), {}, ValueError, "'n' takes int"),
        ((out, x, x), {}, TypeError, "'n' takes int by value"),
        ((out, x, 4), {"block": 2048}, ValueError, "up to 1024 threads"),
        ((out, x, 4), {"grid": 1.5}, TypeError, "grid takes integers"),
        ((out, x, 4), {"device": 63}, ValueError, "there is no device 63"),
        ((out, x, 4), {"stream": "mine"}, TypeError, "stream must be"),
    ]:
        with pytest.raises(error, match=message):
            textbook.convolve(*arguments, **(ONE | keywords))
    with pytest.raises(TypeError, match="needs the keywords grid and block"):
        textbook.convolve(out, x, 4)
    assert out.tolist() == [1] * 4


def test_numbers_and_addresses_may_be_numpys_or_ctypes(layer, cuda):
    out = torch.zeros(4, device=cuda)
    fill = layer["Fill(float*, float)"]
    fill(out[0], np.longdouble(1.5), grid=np.int64(1), block=(1, 1))
    fill(ctypes.c_void_p(out[1].data_ptr()), ctypes.c_double(2), **ONE)
    fill(out[2::1][::2], np.int8(3), strided=True, device=out.device, **ONE)
    assert out.tolist() == [1.5, 2, 3, 0]


def test_kernels_share_constants_and_variables(textbook, cuda):
    x, out = torch.randn(100, device=cuda), torch.empty(100, device=cuda)
    textbook.write("taps", [0, 0, 2])
    textbook.convolve(out, x, 100, grid=2, block=64)
    assert torch.equal(out, 2 * x)
    textbook.write("taps", torch.tensor([4.0], device=cuda))
    textbook.write("gain", 0.5)
    textbook.first_tap(out, **ONE)
    assert out[0].item() == 2
    assert textbook.read("calls", np.zeros(1, np.uint32)).item() == 108
    assert textbook.read("taps", torch.empty(5)).tolist() == [4, 0, 2, 0, 0]
    with pytest.raises(TypeError, match=r"'taps' is float\[5\], and the array is of float64"):
        textbook.write("taps", np.zeros(2))
    with pytest.raises(ValueError, match="cannot copy 24 bytes"):
        textbook.write("taps", torch.zeros(6))


def test_shared_memory_may_pass_48_kb(textbook, cuda):
    values = torch.arange(256, dtype=torch.int32, device=cuda)
    most = torch.cuda.get_device_properties(0).shared_memory_per_block_optin
    textbook.sum_block(values, values, grid=1, block=256, shared_bytes=most)
    assert values[0].item() == 255 * 128


def test_cub_cooperative_groups_and_clusters_work(cuda):
    module = opforge.load(SOURCES / "libraries.cu")
    values = torch.randint(2**40, (96,), device=cuda)
    totals = torch.zeros_like(values)
    module.running_total(values, totals, Threads=96, grid=1, block=96)
    assert torch.equal(totals, values.cumsum(0))

    cells = torch.zeros(4, device=cuda)
    module.across_grid(cells, grid=4, block=32, cooperative=True)
    assert cells.tolist() == [64, 96, 128, 32]

    if int(module.from_neighbour.prepare()["target"].split("_")[1].rstrip("af")) < 90:
        pytest.skip("clusters need sm_90")
    out = torch.zeros(8, dtype=torch.int32, device=cuda)
    module.from_neighbour(out, grid=8, block=1, cluster=4)
    assert out.tolist() == [1, 2, 3, 0, 5, 6, 7, 4]
    with pytest.raises(ValueError, match="whole number of clusters"):
        module.from_neighbour(out, grid=7, block=1, cluster=4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("defines", [[], NO_OPERATORS], ids=["native", "emulated"])
def test_half_arithmetic_is_right_with_or_without_operators(cuda, dtype, defines):
    module = opforge.load(SOURCES / "halves.cu", defines=defines)
    x, y = (torch.randn(1024, device=cuda).to(dtype) for _ in range(2))
    out = torch.full_like(x, math.nan)
    pair = "__half2" if dtype == torch.float16 else "__nv_bfloat162"
    module.normalize[pair](out, x, y, grid=1, block=512)
    assert_as_close_as_torch(out, lambda x, y: x * (x * x + y * y).rsqrt(), x, y)
    module.blend(out.fill_(math.nan), x, y, grid=1, block=1024)
    assert_as_close_as_torch(
        out, lambda x, y: x * y - x + torch.where(x > y, x.abs().sqrt(), x.maximum(y)), x, y
    )


def test_a_launch_follows_pytorchs_stream_into_a_graph(cuda):
    twice = opforge.load(SOURCES / "macros.cu").twice_kernel
    x = torch.ones(4, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        twice(x, 3, **ONE)
    assert x.tolist() == [1] * 4
    graph.replay()
    graph.replay()
    assert x.tolist() == [4, 4, 4, 1]


class Foreign:
    """An array of a library that opforge knows only by DLPack."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


def test_any_dlpack_array_serves(extension, cuda):
    x = torch.full((8,), -4.0, dtype=torch.bfloat16, device=cuda)
    stream = torch.cuda.Stream()
    extension.leaky(Foreign(x), 0.5, 8, stream=stream, grid=1, block=8)
    stream.synchronize()
    assert x.tolist() == [-2] * 8
    with pytest.raises(ValueError, match="'x' is not contiguous"):
        extension.leaky(Foreign(x[::2]), 0.5, 4, **ONE)


def test_a_cupy_array_brings_its_own_stream(extension, cuda):
    cupy = pytest.importorskip("cupy")
    x = cupy.full(8, -4, dtype=cupy.float16)
    extension.leaky(x, 0.5, 8, grid=1, block=8)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        stream.begin_capture()
        extension.leaky(x, 0.5, 8, grid=1, block=8)
        graph = stream.end_capture()
        assert x.tolist() == [-2] * 8
        graph.launch(stream)
        assert x.tolist() == [-1] * 8


def test_threads_may_share_a_kernel(cuda):
    source = "template <class T> __global__ void count(T* n) { atomicAdd(n, T(1)); }"
    count = opforge.compile(source).count
    totals = [torch.zeros(1, dtype=dtype, device=cuda) for dtype in (torch.int32, torch.float32)]
    threads = [
        threading.Thread(target=lambda n=n: [count(n, **ONE) for _ in range(500)])
        for n in totals * 3
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [total.item() for total in totals] == [1500, 1500]


def test_a_string_takes_headers_and_unloads_when_dropped(cuda):
    source = """
        #include <cstdint>
        #include "size.h"
        template <int N> __global__ void touch(int64_t* out) {
          static char cells[SIZE << SHIFT];
          *out += N + cells[*out]++;
        }"""
    module = opforge.compile(source, headers={"size.h": "#define SIZE 64"}, defines={"SHIFT": 20})
    out = torch.zeros(1, dtype=torch.int64, device=cuda)
    gc.disable()
    try:
        held = module.touch[1]
        held(out, **ONE)
        assert held.handle() != 0
        with_one = torch.cuda.mem_get_info()[0]
        for amount in range(2, 6):
            module.touch[amount](out, **ONE)
        del held
        assert torch.cuda.mem_get_info()[0] > with_one + (32 << 20)
    finally:
        gc.enable()
    assert out.item() == 15


def test_an_op_toml_loads_too(cuda):
    x = torch.ones(3, device=cuda)
    scale = opforge.load(SOURCES.parents[2] / "examples/scale").scale["float"]
    scale(x, count=2, factor=3, grid=1, block=32)
    assert x.tolist() == [3, 3, 1]
    assert [each["type"] for each in scale.prepare()["params"]] == ["float*", "float", "long long"]


def test_a_module_lists_its_kernels_without_a_gpu(extension, layer):
    assert {"rms_norm", "leaky"} <= set(dir(extension))
    assert "leaky<at::Half>" in extension.variants()
    with pytest.raises(AttributeError, match=r"has no kernel 'norm'\. It has rms_norm, leaky"):
        _ = extension.norm
    with pytest.raises(TypeError, match="cannot tell rms_norm's template argument 'T'"):
        extension.rms_norm.prepare()
    with pytest.raises(TypeError, match="does not take the template arguments SIZE"):
        extension.rms_norm.specialize(SIZE=3)
    with pytest.raises(TypeError, match=r"1\.5 is not a template argument"):
        extension.rms_norm[1.5]
    with pytest.raises(TypeError, match=r"several kernels .* nn::detail::Fill\(int\*, int\)"):
        layer.Fill.prepare()
    with pytest.raises(ValueError, match="has no __device__ or __constant__ variable 'taps'"):
        layer.write("taps", 1)


def test_bad_calls_of_load_and_compile_say_what_is_wrong(tmp_path):
    with pytest.raises(ValueError, match="nor a path that exists"):
        opforge.load(tmp_path / "none.cu")
    with pytest.raises(TypeError, match="defines takes a list"):
        opforge.load(SOURCES / "macros.cu", defines="A=1")
    with pytest.raises(ValueError, match="'-arch=sm_80' is not an option"):
        opforge.compile("", options=["-arch=sm_80"])
    with pytest.raises(ValueError, match="each needs a file name of its own"):
        opforge.compile("", "a.h", headers={"./a.h": ""})
    with pytest.raises(RuntimeError, match="holds a zero byte"):
        opforge.compile("\0")
    with pytest.raises(ValueError, match="is built in"):
        opforge.load("cpu_adam", defines=["A"])
    assert opforge.load("cpu_adam").__name__ == "opforge.ops.adam.cpu_adam_op"


def test_records_and_textures_are_checked_without_a_gpu():
    fake_driver = Path(opforge.__file__).parents[2] / "tests/fake_driver"
    if not fake_driver.is_dir():
        pytest.skip("this is no build tree, so it has no fake driver")
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("scripts") / "launch_by_value.py"],
        env=os.environ | {"LD_LIBRARY_PATH": str(fake_driver), "FAKE_CUDA_GPUS": "90"},
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-4000:]
