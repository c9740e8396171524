"""The table of ops that ``ds_report`` prints under the patch."""

import functools
import shutil
from types import ModuleType
from typing import Any, NamedTuple

import opforge
from opforge._deepspeed import builders, own_ops
from opforge._import_hook import Hook

_RULE = "-" * 64


class _Row(NamedTuple):
    supplier: str
    installed: bool
    obstacle: str | None
    notes: list[str]


def _row_of(builder: Any, ours: dict[str, Any], verbose: bool) -> _Row:
    name = builders.supplying_op(builder)
    if name is None:
        obstacle = own_ops.obstacle(builder, verbose)
        return _Row("DeepSpeed", own_ops.is_prebuilt(builder), obstacle, [])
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
        "      DeepSpeed's own ops, it means that all they need is here."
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


HOOKS: dict[str, Hook] = {"deepspeed.env_report": _replace_table}
MAINS = {"deepspeed.env_report": "cli_main"}
