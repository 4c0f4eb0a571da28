from pinqpy.cli.main import dispatch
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
    dispatch([*map(str, arguments)])
