"""The oracle for tagging schemes: every set of spans, and how each scheme writes one."""


def written(scheme, spans, length):
    """The tags for `spans`, each a start, a stop and a type, from the scheme's definition."""
    tags = ["O"] * length
    for start, stop, kind in spans:
        follows = any(other[1:] == (start, kind) for other in spans)
        precedes = any((other[0], other[2]) == (stop, kind) for other in spans)
        n = stop - start
        letters = {
            "BIO": "B" + "I" * (n - 1),
            "IOB1": ("B" if follows else "I") + "I" * (n - 1),
            "IOE2": "I" * (n - 1) + "E",
            "IOE1": "I" * (n - 1) + ("E" if precedes else "I"),
            "BILOU": "U" if n == 1 else "B" + "I" * (n - 2) + "L",
            "IOBES": "S" if n == 1 else "B" + "I" * (n - 2) + "E",
            "BMES": "S" if n == 1 else "B" + "M" * (n - 2) + "E",
            "BMEWO": "W" if n == 1 else "B" + "M" * (n - 2) + "E",
        }[scheme]
        tags[start:stop] = [f"{letter}-{kind}" if kind else letter for letter in letters]
    return tags


def span_sets(length, kinds, gaps=True, start=0):
    """Every way to mark spans on `length` steps. Without `gaps`, the spans cover them all."""
    if start == length:
        yield frozenset()
        return
    if gaps:
        yield from span_sets(length, kinds, gaps, start + 1)
    for stop in range(start + 1, length + 1):
        for rest in span_sets(length, kinds, gaps, stop):
            yield from (rest | {(start, stop, kind)} for kind in kinds)


SCHEMES = ["BIO", "IOB1", "IOE1", "IOE2", "BILOU", "IOBES", "BMES", "BMEWO"]
