"""The TAC KBP slot filler validation (sfv) format: an answer id, a tab, and the label `1` or `-1`."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import batched

from consense.core.errors import ConsenseError
from consense.core.evaluation.metrics import require_detail
from consense.core.schema.messages import Verdict
from consense.stream.formats.tac import replace_delimiters

_ACCEPTED, _REJECTED = "1", "-1"
_IDS_PER_INSERT = 1000


def normalize_sfv_id(answer_id: str) -> str:
    """Return `answer_id` as it is written in an sfv file."""
    return replace_delimiters(answer_id).strip()


def format_sfv_lines(verdicts: Iterable[Verdict]) -> Iterator[str]:
    """Yield a line per answer in `verdicts`: `1` for a valid answer of an accepted filler, otherwise `-1`.

    Raises:
        ConsenseError: An answer has no id, or a required verdict field was truncated. Also raised after the
            last line for a duplicate id: ids are scoped to a key and system, but sfv requires global ids.
    """
    try:
        # The ids are stored in a temporary on-disk database, so memory use is constant.
        with closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE ids (id)")
            for batch in batched(_label_answer_ids(verdicts), _IDS_PER_INSERT, strict=False):
                database.executemany("INSERT INTO ids VALUES (?)", [row[:1] for row in batch])
                yield from [f"{answer_id}\t{label}\n" for answer_id, label in batch]
            duplicate = database.execute(
                "SELECT id FROM ids GROUP BY id HAVING count(*) > 1 LIMIT 1"
            ).fetchone()
    except sqlite3.Error as error:
        raise ConsenseError(f"cannot store the answer ids in a temporary file: {error}") from None
    if duplicate:
        raise ConsenseError(
            f"the sfv format identifies answers by id only, and several have the id {duplicate[0]!r}. "
            "Make ids unique across systems and keys, or choose another --format"
        )


def _label_answer_ids(verdicts: Iterable[Verdict]) -> Iterator[tuple[str, str]]:
    for verdict in verdicts:
        require_detail(verdict, ("rejected", "answer_ids", "fillers"), "the sfv format")
        # In a temporal slot, a superseded answer can have the id of a current one.
        ignored_ids = set(map(normalize_sfv_id, verdict.ignored_ids or ()))
        for fillers, label in ((verdict.fillers, _ACCEPTED), (verdict.rejected, _REJECTED)):
            for filler in fillers:
                rows = [(normalize_sfv_id(answer_id), label) for answer_id in filler.answer_ids]
                rows += [(normalize_sfv_id(answer_id), _REJECTED) for answer_id in filler.invalid_ids or ()]
                if len(rows) < len(filler.systems) or not all(answer_id for answer_id, _ in rows):
                    raise ConsenseError(
                        f"the sfv format identifies answers by id, and an answer {filler.filler[:60]!r} for "
                        f"{verdict.entity!r}, {verdict.slot!r} has none. "
                        "Give every answer an id, or choose another --format"
                    )
                ignored_ids.difference_update(answer_id for answer_id, _ in rows)
                yield from rows
        yield from ((answer_id, _REJECTED) for answer_id in sorted(ignored_ids) if answer_id)
