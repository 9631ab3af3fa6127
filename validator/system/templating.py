"""The files in `templates/`, wherever the package is installed."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment


def read_template(name: str) -> str:
    """Return the template `name`, unrendered."""
    return (files("validator") / "templates" / name).read_text(encoding="utf-8")


@cache
def _create_environment() -> Environment:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FunctionLoader(read_template),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render_template(name: str, **values: object) -> str:
    """Return the Jinja template `name`, rendered with `values`."""
    return _create_environment().get_template(name).render(values)
