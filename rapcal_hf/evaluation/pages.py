"""What the HTML pages share. Each is one file with no script, which loads nothing from anywhere."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from rapcal_hf import __version__
from rapcal_hf.evaluation import plots
from rapcal_hf.evaluation.summary import percent


def render_page(template: str, **context: object) -> str:
    """Fill in `templates/TEMPLATE.html.jinja`. Every value is escaped."""
    environment = Environment(
        loader=PackageLoader("rapcal_hf.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, thousands="{:,}".format, counted=_counted, data_uri=_data_uri)
    environment.globals.update(colours=plots.COLOURS, version=__version__)
    return environment.get_template(f"{template}.html.jinja").render(context)


def _counted(number: int, one: str, several: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def _data_uri(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.to_svg(figure).encode()).decode()
