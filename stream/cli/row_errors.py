"""Reads input files, and reports their invalid rows on standard error."""

import sys
from collections.abc import Callable, Sequence

from tqdm import tqdm

from consense.core.errors import ConsenseError
from consense.core.schema.limits import Rejection
from consense.stream.cli.options import Settings, load_queries
from consense.stream.cli.progress import create_progress_bar
from consense.stream.formats.chunks import RecordChunk
from consense.stream.formats.inputs import read_answers, read_assessments
from consense.stream.formats.lines import compute_total_bytes

RecordHandler = Callable[[Sequence[bytes]], list[tuple[int, Rejection]]]
"""Processes JSON records, and returns `(record index, rejection)` for each invalid record."""


class RowErrorReporter:
    """Prints each invalid row as `file:line: cause` and counts it, without stopping the command."""

    def __init__(self) -> None:
        self.error_count = 0
        # An unknown slot is reported once, not once per row.
        self._unknown_slot_messages: set[str] = set()

    def read_inputs(
        self, settings: Settings, handle_answers: RecordHandler, handle_assessments: RecordHandler
    ) -> None:
        """Read the assessment files and then the answer files, and report their invalid rows.

        Args:
            settings: Provides the `inputs`, `assessments` and `queries` paths.
            handle_answers: Receives each chunk of answer records.
            handle_assessments: Receives each chunk of assessment records.
        """
        answer_paths, assessment_paths = settings["inputs"], settings["assessments"]
        total_bytes = compute_total_bytes([*answer_paths, *assessment_paths])
        with create_progress_bar("reading", "B", total_bytes) as progress_bar:

            def update_progress(byte_count: int) -> None:
                progress_bar.update(byte_count)

            for chunk in read_assessments(assessment_paths, update_progress):
                self._process_chunk(chunk, handle_assessments)
            has_answers = False
            for chunk in read_answers(answer_paths, load_queries(settings), update_progress):
                self._process_chunk(chunk, handle_answers)
                has_answers = True
        if answer_paths and not has_answers:
            tqdm.write(f"warning: there are no answers in {', '.join(answer_paths)}", sys.stderr)

    def _process_chunk(self, chunk: RecordChunk, handle_records: RecordHandler) -> None:
        errors = list(chunk.errors)
        rejections = handle_records(chunk.records)
        self.error_count += len(errors) + len(rejections)
        for index, rejection in rejections:
            if rejection.message not in self._unknown_slot_messages:
                errors.append((chunk.line_numbers[index], rejection.message))
            if rejection.reason == "unknown_slot":
                self._unknown_slot_messages.add(rejection.message)
        if errors:
            messages = (f"{chunk.source}:{line_number}: {cause}" for line_number, cause in sorted(errors))
            tqdm.write("\n".join(messages), sys.stderr)

    def report_rejection(self, rejection: Rejection) -> None:
        """Print and count a `rejection` that has no line number."""
        self.report_error(rejection.format_with_excerpt())

    def report_error(self, message: str) -> None:
        """Print `message`, and count one invalid row."""
        self.error_count += 1
        tqdm.write(message, sys.stderr)

    def raise_if_errors(self) -> None:
        """Raise ConsenseError if any invalid row was reported."""
        if self.error_count:
            subject = "row was" if self.error_count == 1 else "rows were"
            raise ConsenseError(f"{self.error_count} bad {subject} skipped")
