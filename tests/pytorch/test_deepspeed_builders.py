"""Which of DeepSpeed's builders the patch takes over, and what it leaves to DeepSpeed."""

import importlib
import re
import types

import deepspeed
import opforge
import pytest
import torch
from deepspeed import env_report
from deepspeed.ops import op_builder
from deepspeed.ops.op_builder import builder, gds
from opforge._deepspeed import own_ops
from opforge._deepspeed.loaded import LoadedOp
from opforge.ops.adam import cpu_adam_op

opforge.deepspeed.patch()


@pytest.fixture
def no_tools(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OPFORGE_TEST_SYSROOT", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)


@pytest.fixture
def libraries(monkeypatch):
    """The libraries that DeepSpeed's checks find, and a toolkit for them to look in."""
    found = set()
    monkeypatch.setattr(
        builder.OpBuilder, "has_function", lambda _self, funcname, *_, **__: funcname in found
    )
    monkeypatch.setattr(importlib.import_module("torch.utils.cpp_extension"), "CUDA_HOME", "/cuda")
    return found


def test_gds_keeps_deepspeeds_check(libraries):
    libraries.add("cuFileDriverOpen")
    assert op_builder.AsyncIOBuilder().is_compatible()
    assert not gds.GDSBuilder().is_compatible()
    libraries.add("io_submit")
    assert gds.GDSBuilder().is_compatible()


def test_gds_is_loaded_after_deepspeeds_own_pin_memory(monkeypatch):
    asked = []

    class Loaded(dict):
        def __getitem__(self, name):
            asked.append(name)
            return f"its own {name}"

    monkeypatch.setattr(builder.OpBuilder, "_loaded_ops", Loaded(gds=0, pin_memory=0))
    monkeypatch.setattr("sys._deepspeed_pin_memory_op_module", None, raising=False)
    assert gds.GDSBuilder().load() == "its own gds"
    assert asked == ["pin_memory", "gds"]
    assert op_builder.PinMemoryBuilder().load().pin_handle.__module__.startswith("opforge.")


def test_a_subclass_for_another_op_keeps_deepspeeds_check(libraries):
    class Renamed(op_builder.AsyncIOBuilder):
        NAME = "other_io"

    assert not Renamed().is_compatible()
    libraries.add("io_submit")
    assert Renamed().is_compatible()


def test_deepspeeds_part_of_an_op_knows_every_optimizer(monkeypatch):
    """Its real module takes a minute to compile."""
    known = {}
    theirs = types.SimpleNamespace(
        create_adam=lambda number, *settings: known.update({number: settings}),
        destroy_adam=known.pop,
        later_function=known.__getitem__,
    )
    monkeypatch.setattr(builder.OpBuilder, "_loaded_ops", {"cpu_adam": theirs})
    monkeypatch.setattr(own_ops, "obstacle", lambda _builder: None)
    op = LoadedOp(cpu_adam_op, op_builder.CPUAdamBuilder)
    settings = (0.1, 0.9, 0.99, 1e-8, 0.0, True, False)
    op.create_adam(901, *settings)
    op.create_adam(902, *settings)
    op.destroy_adam(902)
    assert not known
    assert op.later_function(901) == settings
    op.create_adam(903, *settings)
    op.destroy_adam(901)
    assert list(known) == [903]


@pytest.mark.usefixtures("no_tools")
def test_a_function_that_opforge_lacks_with_no_compiler_says_what_it_needs():
    op = LoadedOp(cpu_adam_op, op_builder.CPUAdamBuilder)
    with pytest.raises(RuntimeError, match=r"has no later_function.* Install libstdc\+\+-dev"):
        op.later_function(0, [0])


def rows_of(capsys):
    env_report.op_report()
    text = re.sub(r"\x1b\[\d+m", "", capsys.readouterr().out)
    found = re.findall(r"^(\w+) \.* \[\w+\] \.+ \[(\w+)\] \.+ (\w+).*$", text, re.MULTILINE)
    assert [name for name, *_ in found] == list(env_report.ALL_OPS)
    for name, answer, _ in found:
        assert answer == "OKAY" or f"[WARNING]  {name}: " in text
    return {name: (answer, supplier) for name, answer, supplier in found}


@pytest.mark.usefixtures("no_tools")
def test_with_no_compiler_ds_report_passes_only_ops_that_load(capsys):
    rows = rows_of(capsys)
    for name in ("async_io", "cpu_adagrad", "cpu_adam", "fused_adam", "pin_memory", "utils"):
        assert rows[name] == ("OKAY", "opforge")
    assert rows["sparse_attn"] == ("OKAY" if torch.cuda.is_available() else "NO", "opforge")
    assert {answer for answer, supplier in rows.values() if supplier == "DeepSpeed"} == {"NO"}
    for name, (answer, _) in rows.items():
        assert answer == "NO" or env_report.ALL_OPS[name].load()


def test_with_a_compiler_ds_report_still_fails_what_cannot_load(capsys, monkeypatch):
    if deepspeed.get_accelerator().device_name() != "cpu":
        pytest.skip("these are the CPU's ops")
    monkeypatch.delenv("CCL_ROOT", raising=False)
    rows = rows_of(capsys)
    assert rows["deepspeed_shm_comm"] == ("OKAY", "DeepSpeed")
    assert rows["deepspeed_ccl_comm"] == rows["deepspeed_not_implemented"] == ("NO", "DeepSpeed")


def test_deepspeeds_cuda_ops_need_a_gpu_and_no_nvcc(monkeypatch):
    from deepspeed.ops.op_builder.fused_lion import FusedLionBuilder

    monkeypatch.setattr(importlib.import_module("torch.utils.cpp_extension"), "CUDA_HOME", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert own_ops.obstacle(FusedLionBuilder()) == "PyTorch sees no GPU"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert own_ops.obstacle(FusedLionBuilder()) is None
    assert builder.installed_cuda_version() == tuple(map(int, torch.version.cuda.split(".")))


def test_an_op_that_only_the_c_compiler_can_build_is_compatible(monkeypatch):
    from deepspeed.ops.op_builder.cpu_lion import CPULionBuilder

    if problem := own_ops.missing_host_tools():
        pytest.skip(problem)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(own_ops._native, "missing_for_extensions", lambda _: ["no inspector"])
    assert own_ops.obstacle(CPULionBuilder()) is None
    monkeypatch.setenv("OPFORGE_EXTENSIONS", "strict")
    assert own_ops.obstacle(CPULionBuilder()) == "no inspector"


def test_verify_builds_deepspeeds_own_op_and_the_report_remembers(capsys, monkeypatch, tmp_path):
    class Small(builder.OpBuilder):
        def absolute_name(self):
            return self.name

        def sources(self):
            return [str(tmp_path / f"{self.name}.cpp")]

    (tmp_path / "bad.cpp").write_text("int broken = nothing;")
    (tmp_path / "good.cpp").write_text(
        "#include <Python.h>\n"
        'static PyModuleDef module = {PyModuleDef_HEAD_INIT, "good"};\n'
        "PyMODINIT_FUNC PyInit_good() { return PyModule_Create(&module); }\n"
    )
    monkeypatch.setattr(env_report, "ALL_OPS", {name: Small(name) for name in ("good", "bad")})
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setenv("OPFORGE_EXTENSIONS", "strict")
    env_report.op_report()
    assert capsys.readouterr().out.count("DeepSpeed, not built yet") == 2
    for arguments in (["--verify"], []):
        monkeypatch.setattr("sys.argv", ["ds_report", *arguments])
        env_report.parse_arguments()
        assert rows_of(capsys) == {"good": ("OKAY", "DeepSpeed"), "bad": ("NO", "DeepSpeed")}
