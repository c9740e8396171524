"""Built-in names beside users' ops and parameters of the same names."""

import sys

from sandbox import ADAM_VARIANTS, KERNEL


def users_adam(box):
    box.file(KERNEL, "fused_adam/pair.cu")
    box.file('name = "fused_adam"\n[kernels.pair]\nsource = "pair.cu"\n', "fused_adam/op.toml")


def test_a_reserved_name_and_the_prefix_mean_the_built_in_op(box):
    users_adam(box)
    counts = {
        name: box.run("source", name, "--arch", "8.0").stdout.count("#define OPFORGE_SM")
        for name in ("fused_adam", "builtin:fused_adam", "./fused_adam")
    }
    assert list(counts.values()) == [ADAM_VARIANTS, ADAM_VARIANTS, 1]


def test_python_knows_the_prefix(box):
    users_adam(box)
    script = """if True:
        import opforge
        opforge.ops.op_builder.FusedAdamBuilder.load = lambda self: "built in"
        for name in ("fused_adam", "builtin:fused_adam", "./fused_adam"):
            print(opforge.load(name))"""
    lines = box.execute(sys.executable, "-c", script).stdout.splitlines()
    assert lines == ["built in", "built in", "<opforge.Module fused_adam>"]


def test_the_report_does_not_take_a_users_op_for_a_stale_built_in_one(box):
    users_adam(box)
    box.run("build", "./fused_adam", "--arch", "8.0", "--output", "bundle")
    row = box.adam_row(OPFORGE_PREBUILT="bundle")
    assert (row["installed"], row["notes"]) == (False, [])


def test_a_later_launch_keyword_loses_to_a_parameter(box):
    """With one keyword fewer reserved, `shared_bytes` stands for a later one."""
    box.op("__global__ void pair(int shared_bytes) {}")
    script = """if True:
        import opforge
        module = opforge.compile('''
            __global__ void plain(int n) {}
            __global__ void parameter(int shared_bytes) {}
            template <int shared_bytes> __global__ void templated() {}
            __global__ void overloaded(int n) {}
            __global__ void overloaded(float x) {}''')

        def outcome(launch, *arguments, **keywords):
            try:
                launch(*arguments, grid=1, block=1, device=0, **keywords)
            except (TypeError, ValueError) as error:
                return str(error)
            return "launched"

        def later(kernel):
            chooser = kernel._chooser
            return opforge._native.Launcher(chooser.choose, chooser.template_names(), 7)

        as_setting = "shared_bytes cannot be negative"
        for kernel in (module.parameter, module.templated, opforge.load("op").pair):
            assert as_setting in outcome(kernel, shared_bytes=-1)
            assert outcome(later(kernel), shared_bytes=-1) == "launched"
        for kernel in (later(module.plain), later(module.overloaded)):
            assert as_setting in outcome(kernel, 1, shared_bytes=-1)
            assert outcome(kernel, 1, shared_bytes=16) == "launched"
            assert "with 9999999 bytes of dynamic" in outcome(kernel, 1, shared_bytes=9999999)
            assert "no parameter 'other'" in outcome(kernel, 1, other=1)"""
    box.fake_gpus("80")
    box.execute(sys.executable, "-c", script)
    assert len(box.driver_log("launch")) == 5
