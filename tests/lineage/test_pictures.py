from xml.etree import ElementTree

import networkx as nx
import pytest

from tests.lineage.shop import HOSTILE, make_layered_project
from workbench import WorkbenchError
from workbench.lineage.picture import Lineage


def texts(svg):
    found = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return {text.text.replace("\xa0", " "): text for text in found}


@pytest.fixture
def small():
    graph = make_layered_project(6, per_directory=2)
    graph.nodes["m0"]["name"] = HOSTILE
    graph.edges["m0", "m2"]["streaming"] = True
    return Lineage(graph, None)


def test_the_picture_runs_left_to_right_and_shows_names_as_text(small):
    found = texts(small.svg)
    across = [float(found[name].get("x")) for name in (HOSTILE, "m2", "m4")]
    assert across == sorted(set(across))
    assert small.svg.count("stroke-dasharray") == 1


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_saving_images(small, tmp_path, name, start):
    assert small.save(tmp_path / name).read_bytes().startswith(start)


def test_graphml_reads_back(small, tmp_path):
    graph = nx.read_graphml(small.save(tmp_path / "a.graphml"))
    assert set(graph.edges) == set(small.graph.edges)
    assert graph.nodes["m0"]["name"] == HOSTILE
    assert graph.edges["m0", "m2"]["streaming"] is True


def test_mermaid_has_the_edges_and_no_markup_from_names(small, tmp_path):
    lines = [line.strip() for line in small.save(tmp_path / "a.mmd").read_text().splitlines()]
    assert {"flowchart LR", "n0 ==> n2", "n1 --> n3"} <= set(lines)
    assert lines[1].startswith('n0["#60;img src#61;x onerror#61;#34;')
    assert lines[1].count('"') == 2


@pytest.mark.parametrize(("name", "message"), [("a.gif", ".svg"), ("no/a.svg", "Cannot write")])
def test_a_bad_file_name_is_explained(small, tmp_path, name, message):
    with pytest.raises(WorkbenchError, match=message):
        small.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_large_graph_folds_by_folder_and_says_so(tmp_path):
    lineage = Lineage(make_layered_project(2000, per_directory=50), None)
    found = texts(lineage.svg)
    assert {"2000 of 2000 nodes are folded by folder.", "models/f39/", "50 folded"} <= set(found)
    assert "m0" not in found
    assert len(lineage.fold_graph(["models/f0/"])) == 39 + 50
    assert len(nx.read_graphml(lineage.save(tmp_path / "all.graphml"))) == 2000
    assert len(repr(lineage)) < 2000


def test_many_folders_fold_into_their_parents_and_open_a_level_at_a_time():
    lineage = Lineage(make_layered_project(2000, 10, lambda n: f"models/layer{n // 50}/f{n}"), None)
    assert list(lineage.fold_graph()) == [f"models/layer{n}/" for n in range(4)]
    assert len(lineage.fold_graph(["models/layer0/"])) == 3 + 50
    assert len(lineage.fold_graph(["models/layer0/", "models/layer0/f0/"])) == 3 + 49 + 10
    assert (
        len(Lineage(make_layered_project(2000, 10), None).fold_graph()) == 200
    )  # never one box for all
