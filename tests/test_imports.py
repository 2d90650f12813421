from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_even_lazily_or_through_others():
    """import-linter orders the folders. This covers the modules inside each one too."""
    graph = grimp.build_graph("spikefold", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # Its error names any cycle.
    assert order.index("spikefold.network.graph") < order.index("spikefold.design.folder")
