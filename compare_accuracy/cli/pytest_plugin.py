"""`pytest --trace-kernels`. Without that flag, and outside `trace`, it does nothing."""

import sys
from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--trace-kernels",
        action="store_true",
        help="add compare-accuracy's diagnosis to each failing test that calls a PyPTO kernel",
    )


def pytest_load_initial_conftests(early_config: Any) -> None:
    """This early, since a conftest.py may import torch_npu."""
    if getattr(early_config.known_args_namespace, "trace_kernels", False):
        _register(early_config)


def pytest_configure(config: Any) -> None:
    module = sys.modules.get("compare_accuracy.harness.process.session")
    if module and (session := module.Session.current):  # Under `compare-accuracy trace`.
        from ..harness.verdict.endings import PYTEST_PLUGIN, pytest_plugin

        if not config.pluginmanager.has_plugin(PYTEST_PLUGIN):  # The script calls pytest.main().
            config.pluginmanager.register(pytest_plugin(session.end_test, session.note))
    if config.getoption("trace_kernels"):
        _register(config)


def _register(config: Any) -> None:
    if not config.pluginmanager.has_plugin("trace-kernels"):
        from .pytest_tracer import start_tracer

        if tracer := start_tracer():
            config.pluginmanager.register(tracer, "trace-kernels")
