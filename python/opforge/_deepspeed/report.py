"""The table of ops that ``ds_report`` prints under the patch."""

import contextlib
import contextvars
import functools
import shutil
import sys
from types import ModuleType
from typing import Any, NamedTuple

import opforge
from opforge._deepspeed import builders, compiling, own_ops
from opforge._import_hook import Hook

_RULE = "-" * 64
_verifies = contextvars.ContextVar("verifies", default=False)


class _Row(NamedTuple):
    supplier: str
    installed: bool
    obstacle: str | None
    notes: list[str]


def _row_of_theirs(builder: Any, verbose: bool) -> _Row:
    obstacle, is_prebuilt = own_ops.obstacle(builder, verbose), own_ops.is_prebuilt(builder)
    if obstacle is not None or is_prebuilt:
        return _Row("DeepSpeed", is_prebuilt, obstacle, [])
    if _verifies.get():
        # The outcome is noted, whatever kind of error it is.
        with contextlib.suppress(Exception), own_ops.unpatched():
            builder.jit_load(False)
    outcome = compiling.last_outcome(builder)
    if outcome == compiling.BUILT:
        return _Row("DeepSpeed", False, None, [])
    return _Row("DeepSpeed" if outcome else "DeepSpeed, not built yet", False, outcome or None, [])


def _row_of(builder: Any, ours: dict[str, Any], verbose: bool) -> _Row:
    name = builders.supplying_op(builder)
    if name is None:
        return _row_of_theirs(builder, verbose)
    op = ours[name]
    return _Row("opforge", op["installed"], None if op["compatible"] else op["reason"], op["notes"])


def _print_row(name: str, installed: str, compatible: str, supplier: str) -> None:
    print(f"{name + ' ':.<24} {installed} {compatible} {supplier}")


def _op_report(theirs: ModuleType, verbose: bool = True) -> None:
    """The first three columns are laid out as DeepSpeed's, for the scripts that read them."""

    def cell(is_good: bool, word: str, width: int) -> str:
        color, text = (theirs.GREEN, f"[{word}]") if is_good else (theirs.YELLOW, "[NO]")
        return f"{color}{text}{theirs.END} {'.' * (width - len(text))}"

    print(_RULE, "DeepSpeed C++/CUDA extension op report", _RULE, sep="\n")
    print(
        f"NOTE: opforge {opforge.__version__} supplies some ops. They need no ninja or nvcc,\n"
        "      and OKAY means that they build for each GPU here. For\n"
        "      DeepSpeed's own ops, it means that all they need is here,\n"
        "      and that their last build worked. --verify builds them now."
    )
    print(_RULE)
    print(f"{'ninja ':.<24} {theirs.OKAY if shutil.which('ninja') else theirs.FAIL}")
    print(_RULE)
    _print_row("op name", "installed ..", "compatible ..", "supplied by")
    print(_RULE)
    ours = {op["name"]: op for op in opforge.report()["ops"]}
    for name, builder in theirs.ALL_OPS.items():
        row = _row_of(builder, ours, verbose)
        for message in filter(None, [row.obstacle, *row.notes] if verbose else []):
            print(f" {theirs.WARNING}  {name}: {message}")
        installed, compatible = (
            cell(row.installed, "YES", 11),
            cell(row.obstacle is None, "OKAY", 12),
        )
        _print_row(name, installed, compatible, row.supplier)
    print(_RULE)


def _replace_table(module: ModuleType) -> None:
    vars(module)["op_report"] = functools.partial(_op_report, module)
    parse_arguments = module.parse_arguments

    def parse_with_verify() -> Any:
        _verifies.set("--verify" in sys.argv[1:])
        sys.argv[1:] = [word for word in sys.argv[1:] if word != "--verify"]
        return parse_arguments()

    vars(module)["parse_arguments"] = parse_with_verify


HOOKS: dict[str, Hook] = {"deepspeed.env_report": _replace_table}
MAINS = {"deepspeed.env_report": "cli_main"}
