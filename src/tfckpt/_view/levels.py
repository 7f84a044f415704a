"""One level as the page draws it: its edges, its ports to the cards outside, and its rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

from tfckpt._graph.shapes import PartialShape
from tfckpt._view.cards import Card
from tfckpt._view.folding import Wire
from tfckpt._view.layout import Edge, Layout, lay_out, neighbours, nested_skips
from tfckpt._view.ops import port_row

#: The wires from one card to another. One of the two may lie outside the level.
Links: TypeAlias = Mapping[tuple[Card, Card], list[Wire]]
_Edges: TypeAlias = Mapping[Edge, list[Wire]]

#: Past this many sources or targets, the last port stands for all the others.
MOST_PORTS = 6
_MOST_EDGES = 300
#: Two skips need five rows. A taller U than this is harder to read than columns are.
_FEWEST_ROWS_OF_U, _MOST_ROWS_OF_U = 5, 22
#: A scalar that goes to this many cards, or is gathered from them, is a setting or a penalty.
_BROADCAST = 4
#: Any other tensor must go to this many before its edges are left out.
_SIDE_INPUT = 7


def _is_minor(wires: list[Wire]) -> bool:
    return all(wire.minor for wire in wires)


def _ports(index: Mapping[Card, int], links: Links) -> list[tuple[list[Card], bool]]:
    """Each port's cards, and whether data comes in from them."""
    ports: list[tuple[list[Card], bool]] = []
    main_first = sorted(links, key=lambda ends: _is_minor(links[ends]))
    for side, incoming in ((0, True), (1, False)):
        outside = list(dict.fromkeys(ends[side] for ends in main_first if ends[side] not in index))
        alone = len(outside) if len(outside) <= MOST_PORTS else MOST_PORTS - 1
        ports += [([card], incoming) for card in outside[:alone]]
        ports += [(outside[alone:], incoming)] if outside[alone:] else []
    return ports


def _set_aside(edges: _Edges, cards: int) -> set[Edge]:
    """The edges that would tie the diagram in a knot. The page draws them only for a selected card."""
    if cards > MOST_PORTS and all(max(edge) >= cards for edge in edges):
        return set(edges)  # cards that only lie side by side read better as a grid than as one long row
    minor = [edge for edge, wires in edges.items() if _is_minor(wires)]
    leaving, arriving = Counter(a for a, _ in minor), Counter(b for _, b in minor)
    aside = {(a, b) for a, b in minor if max(leaving[a], arriving[b]) >= _BROADCAST}
    aside |= {edge for edge in minor if edges[edge][0].across and max(edge) < cards}
    # A mask or an adjacency matrix that every layer takes besides its data is drawn to the first layer only.
    sources, targets = neighbours(sorted(edges.keys() - aside))
    for source, own in targets.items():
        joining = [target for target in own if len(sources[target]) > 1 and target < cards]
        if len(joining) >= _SIDE_INPUT:
            aside.update((source, target) for target in joining[1:])
    nearest_first = sorted(edges.keys() - aside, key=lambda edge: (abs(edge[0] - edge[1]), edge))
    return aside.union(nearest_first[_MOST_EDGES:])


def _carried(wires: list[Wire]) -> list[Any]:
    """The tensors that go along an edge, the main one first."""
    ports = {wire.port: (wire.minor, -len(wire.port.shape or ())) for wire in wires if wire.port}
    return [port_row(port) for port in sorted(ports, key=ports.__getitem__)]


def main_shape(wires: list[Wire]) -> PartialShape | None:
    """The shape of the data that goes along an edge, or None if no data does."""
    shapes = (wire.port.shape for wire in wires if wire.port and wire.kind == "data" and not wire.minor)
    return max(filter(None, shapes), key=len, default=None)


def _laid_out(count: int, edges: _Edges) -> tuple[Layout, list[Edge]]:
    """The layout, and the skip connections that it leaves out if the level is a U."""
    layout = lay_out(count, tuple(edges))
    if not _FEWEST_ROWS_OF_U <= len(layout.parts[0]) <= _MOST_ROWS_OF_U:
        return layout, []
    shapes = {edge: main_shape(wires) for edge, wires in edges.items()}
    if skips := nested_skips(layout.parts[0], shapes):
        plain = lay_out(count, tuple(edge for edge in edges if edge not in skips))
        if nested_skips(plain.parts[0], {edge: shapes[edge] for edge in skips}) == skips:
            return plain, skips
    return layout, []


def level_entry(cards: list[Card], links: Links) -> dict[str, Any]:
    """Items are numbered: first the cards, then the ports, then bends."""
    index = {card: number for number, card in enumerate(cards)}
    ports = _ports(index, links)
    port_of = {(card, incoming): len(cards) + n for n, (own, incoming) in enumerate(ports) for card in own}
    edges: dict[Edge, list[Wire]] = defaultdict(list)
    for (a, b), wires in links.items():
        edges[index[a] if a in index else port_of[a, True], index[b] if b in index else port_of[b, False]] += wires
    aside = _set_aside(edges, len(cards))
    again = {edge for edge, wires in edges.items() if max(edge) < len(cards) and all(w.kind == "again" for w in wires)}
    laid = {edge: wires for edge, wires in edges.items() if edge not in aside and edge not in again}
    (parts, paths), skips = _laid_out(len(cards) + len(ports), laid)

    def kind(edge: Edge) -> str:
        for name, special in (("again", again), ("aside", aside), ("skip", skips)):
            if edge in special:
                return name
        return "order" if all(wire.kind == "order" for wire in edges[edge]) else "data"

    drawn = [[paths.get(edge, edge), kind(edge), _carried(wires)] for edge, wires in edges.items()]
    return {"ports": ports, "parts": parts, "edges": drawn}
