"""The report's pages. Every value passes through Jinja's autoescape, and no template marks one as safe."""

import shutil
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from evaluate.intervals import Measured
from evaluate.report.columns import EFFORT

_templates = Environment(
    loader=PackageLoader("evaluate.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["dollars"] = lambda cost: EFFORT["cost_usd"].cell(Measured(cost)).text


def page(template: str, **values: Any) -> bytes:
    return _templates.get_template(template).render(**values).encode(errors="replace")


def copy_static(folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("static"), folder, dirs_exist_ok=True)
