"""Ranked search over names, columns, descriptions, tags and owners."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import OSA

from workbench.dbt_runtime.node import TABLE_TYPES, Node, get_resource_type
from workbench.errors import WorkbenchError
from workbench.lineage.flow import DataFlowGraph

_COLUMNS = ["name", "kind", "layer", "access", "owner", "matched", "description", "unique_id"]


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


class SearchIndex:
    def __init__(self, flow: DataFlowGraph, columns: Mapping[str, list[str]]) -> None:
        self.flow, self.columns = flow, columns
        # For each word, the nodes that have it, with the weight and name of the best field.
        self._postings: dict[str, dict[str, tuple[float, str]]] = defaultdict(dict)
        for key, node in flow.nodes.items():
            if node.resource_type in (*TABLE_TYPES, "exposure"):
                for weight, field, text in self._iterate_fields(node, columns.get(key, [])):
                    for word in _split_words(text):
                        self._postings[word].setdefault(key, (weight, field))

    def _iterate_fields(self, node: Node, columns: list[str]) -> Iterator[tuple[float, str, str]]:
        """In descending weight."""
        declared = node.columns
        yield 1.0, "name", node.label
        yield from ((0.8, f"column {name}", name) for name in [*declared, *columns])
        yield from ((0.7, f"tag {tag}", tag) for tag in node.tags)
        yield 0.7, "owner", self.flow.nodes.find_owner(node)
        yield 0.5, "description", node.description
        yield from ((0.4, f"column {name}", c.description) for name, c in declared.items())

    def _match_word(self, word: str) -> dict[str, tuple[float, str]]:
        """The nodes with a word that equals or contains `word`, or is within its edit distance."""
        max_edits = 0 if len(word) < 4 or word.isdigit() else 1 if len(word) < 8 else 2
        known = list(self._postings)
        similar = process.extract(
            word, known, scorer=OSA.distance, score_cutoff=max_edits, limit=None
        )
        similarity = {other: 0.7 for other in known if len(word) > 2 and word in other}
        similarity |= {other: 1 - 0.3 * distance for other, distance, _ in similar}
        best: dict[str, tuple[float, str]] = {}
        for other, factor in similarity.items():
            for key, (weight, field) in self._postings[other].items():
                best[key] = max(best.get(key, (0, "")), (weight * factor, field))
        return best

    def search_nodes(self, text: str) -> pd.DataFrame:
        if not (words := _split_words(text)):
            raise WorkbenchError("Give a word to look for, such as part of a model's name.")
        matches = [self._match_word(word) for word in words]
        ranked = []
        for key in set(matches[0]).intersection(*matches):
            node, name = self.flow.nodes[key], self.flow.get_label(key)
            layer, access = node.layer, node.access
            score = sum(match[key][0] for match in matches)
            is_mart = layer.startswith("mart")
            rank = (
                _split_words(name) != words,
                not (is_mart and access == "public"),
                -score,
                not is_mart,
            )
            matched = ", ".join(dict.fromkeys(match[key][1] for match in matches))
            owner = self.flow.nodes.find_owner(node)
            description = node.description.strip()
            row = name, get_resource_type(key), layer, access, owner, matched, description, key
            ranked.append((rank, len(name), row))
        return pd.DataFrame([row for *_, row in sorted(ranked)], columns=_COLUMNS)
