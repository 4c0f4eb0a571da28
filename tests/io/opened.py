from typer.main import get_command

from pinqpy.cli.main import app
from pinqpy.curator.opening import OpenCatalog
from pinqpy.io.dataset import source_of


def rows(data, **read):
    """As the engine holds them."""
    catalog = OpenCatalog()
    scan = catalog.add_public("t", source_of(data, read))
    catalog.connections.close()
    with catalog.engine.execution() as execution:
        return execution.collect(scan).to_pylist()


def command(*arguments):
    get_command(app).main([*map(str, arguments)], standalone_mode=False)
