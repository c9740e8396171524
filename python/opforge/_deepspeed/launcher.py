"""Makes DeepSpeed's launcher pass opforge's variables on to other nodes."""

import logging
import os
from types import ModuleType

from opforge._import_hook import Hook


def _forward_variables(module: ModuleType) -> None:
    """The launcher passes on only the variables that start with one of these."""
    module.EXPORT_ENVS.append("OPFORGE_")
    module.logger.addFilter(_hide_secrets)


def _hide_secrets(record: logging.LogRecord) -> bool:
    """The launcher logs the command that sets them on the other nodes."""
    message = record.getMessage()
    for name in ("OPFORGE_REMOTE", "OPFORGE_REMOTE_SECRET"):
        if value := os.environ.get(name, "").strip():
            message = message.replace(value, "***")
    record.msg, record.args = message, None
    return True


HOOKS: dict[str, Hook] = {"deepspeed.launcher.runner": _forward_variables}
MAINS = {"deepspeed.launcher.runner": "main"}
