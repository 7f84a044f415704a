"""What the tests of the page share."""

#: For every level of every diagram that is not acyclic, its label. A loop's way back does not count.
CYCLES = """() => DATA.diagrams.flatMap((_, variant) => diagramOf(variant).filter((level) => {
  const inner = level.edges.filter(({ from, to }) => from instanceof Card && to instanceof Card);
  let edges = inner.filter(({ from, to, kind }) => kind !== "again" && from.summary.hidden === to.summary.hidden);
  for (let before = -1; before !== edges.length; ) {
    const fed = new Set(edges.map((edge) => edge.to));
    [before, edges] = [edges.length, edges.filter((edge) => fed.has(edge.from))];
  }
  return edges.length;
}).map((level) => level.label))"""


def labels(page):
    return page.locator(".card .label").all_inner_texts()


def card(page, label):
    return page.locator(".card", has=page.get_by_text(label, exact=True))


def words(page):
    """What each card says that it is, by its label."""
    return dict(page.evaluate("state.level.children.map((card) => [card.label, card.summary.words])"))


def edge_labels(page):
    """The text that is drawn on each edge, by the labels of its ends."""
    found = page.evaluate("drawn.edges.map((edge) => [edge.from.label, edge.to.label, edge.label?.textContent])")
    return {(source, target): text for source, target, text in found}


def pointed_at(page, canvas, across, down):
    """The index and the value that the page gives for a point of a picture, which is given in shares of its sides."""
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    reading = canvas.locator("xpath=ancestor::figure//output").inner_text()
    index, value = reading.splitlines()[0].split(" = ")
    return tuple(map(int, index.strip("[]").split(", "))), value


def copied(page, button):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button.click()
    page.wait_for_function("(button) => button.textContent === 'Copied'", arg=button.element_handle())
    return page.evaluate("navigator.clipboard.readText()")
