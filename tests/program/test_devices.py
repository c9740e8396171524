"""Which code goes to which device, on GPUs and drivers that only the fake driver can give."""

import pytest
from sandbox import USE_OP


def test_jit_ignores_the_arch_list(box):
    box.fake_gpus("89")
    box.execute(
        USE_OP,
        "adam",
        TORCH_CUDA_ARCH_LIST="5.2 6.0 6.1 7.0 7.5 8.0 8.6+PTX",
        OPFORGE_ARCH_LIST="nonsense",
    )
    assert box.driver_log("launch") == ["sm_89 on 0"]


def test_a_second_process_compiles_nothing_and_does_not_load_nvrtc(box):
    box.fake_gpus("80")
    cold, warm = (box.execute(USE_OP, "adam", LD_DEBUG="files") for _ in range(2))
    assert (cold.stdout, "libnvrtc" in cold.stderr) == ("compiled 1\n", True)
    assert (warm.stdout, "libnvrtc" in warm.stderr) == ("compiled 0\n", False)


@pytest.mark.parametrize("arch", ["9.0", "9.0a"])
def test_a_prebuild_into_the_cache_serves_a_run(box, arch):
    box.run("build", "--all", "--arch", arch)
    box.fake_gpus("90")
    assert box.execute(USE_OP, "adam", OPFORGE_JIT=0).stdout == "compiled 0\n"


def test_with_jit_off_a_miss_names_the_variant(box):
    box.fake_gpus("80")
    box.env["OPFORGE_JIT"] = "0"
    assert (
        "update<fp32> is not prebuilt, and OPFORGE_JIT=0"
        in box.execute(USE_OP, "adam", status=1).stderr
    )
    assert "update<fp32> for sm_80 is not prebuilt" in box.run("build", "--all", status=1).stderr
    assert box.json("cache", "stats")["entries"] == 0


def test_with_jit_off_one_cached_variant_does_not_make_an_op_compatible(box):
    assert box.adam_row("--arch", "8.0")["compatible"]
    assert "update<fp16> is not prebuilt" in box.adam_row("--arch", "8.0", OPFORGE_JIT=0)["reason"]


@pytest.mark.parametrize("stream", [(), ("1",)])
def test_code_is_built_for_and_launched_on_the_tensors_device(box, stream):
    box.fake_gpus("75 90")
    box.execute(USE_OP, "adam", "1", "1", *stream)
    box.execute(USE_OP, "pair", box.op(), "1", "1")
    assert box.driver_log("launch") == ["sm_90 on 1"] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("adam", "1", "0"), "tensors[0].param is on device 1, and tensors[0].grad is on device 0"),
        (("adam", "1", "1", "0"), "tensors[0].param is on device 1, and the stream is on device 0"),
        (("pair", "op", "0", "1"), "'a' is on device 0, and 'b' is on device 1"),
        (("adam", "2"), "there is no device 2"),
    ],
)
def test_mixed_devices_in_one_call_are_an_error(box, arguments, cause):
    box.fake_gpus("80 80")
    box.op()
    assert cause in box.execute(USE_OP, *arguments, status=1).stderr
    assert box.driver_log("launch") == []


@pytest.mark.parametrize(
    ("nvrtc", "gpu_sm", "code"),
    [
        ("nvrtc12", "120", "compute_90"),
        ("nvrtc13", "107", "sm_103"),
        ("nvrtc13", "140", "compute_121"),
    ],
)
def test_a_gpu_newer_than_nvrtc_gets_a_compatible_cubin_or_ptx(box, request, nvrtc, gpu_sm, code):
    box.fake_gpus(gpu_sm, driver=13050)
    box.execute(USE_OP, "adam", OPFORGE_NVRTC=request.getfixturevalue(nvrtc))
    assert box.driver_log("launch") == [f"{code} on 0"]


def test_an_nvrtc_newer_than_the_driver_is_an_error_that_names_both(box):
    box.fake_gpus("80", driver=12040)
    error = box.execute(USE_OP, "adam", status=1).stderr
    assert "NVRTC 13.0 is newer than the driver, which supports CUDA 12.4" in error
    assert "nvidia-cuda-nvrtc-cu12" in error


def test_a_child_forked_after_a_report_and_a_compile_can_use_cuda(box):
    box.fake_gpus("80")
    process = box.start(USE_OP, "fork")
    box.finish(process)
    assert str(process.pid) not in box.driver_log("init")
    assert box.driver_log("launch") == ["sm_80 on 0"]


def test_a_prebuild_does_not_start_cuda(box):
    box.fake_gpus("80")
    process = box.start(box.program, "build", "--all")
    box.finish(process)
    assert box.driver_log("init")
    assert str(process.pid) not in box.driver_log("init")
