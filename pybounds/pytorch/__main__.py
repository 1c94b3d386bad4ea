"""Prints the table of ATen operators that docs/pytorch.md shows."""

from pybounds.pytorch.operators import OPERATORS


def operator_table() -> str:
    topics: dict[str, set[str]] = {}
    for name, entry in OPERATORS.items():
        topics.setdefault(entry.topic, set()).add(name.partition(".")[0])
    rows = (
        f"| {topic} | {', '.join(f'`{name}`' for name in sorted(topics[topic]))} |"
        for topic in sorted(topics)
        if topic
    )
    return "\n".join(["| Kind | Operators |", "|---|---|", *rows])


if __name__ == "__main__":
    print(operator_table())
