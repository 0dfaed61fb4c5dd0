"""Commands for textual entailment: `entail` for pairs, and `verify` for statements against a corpus."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

import click

from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand
from consense.stream.defaults import PAIR_SYSTEMS, STATEMENT_SYSTEMS

if TYPE_CHECKING:
    from consense.core.arrays import Bools
    from consense.core.entailment.examples import Examples
    from consense.core.entailment.pairs import Pair


_pairs_argument = click.argument("path", metavar="PAIRS")
_system_option = click.option(
    "--system",
    type=click.Choice(PAIR_SYSTEMS, case_sensitive=False),
    default="best",
    show_default=True,
    help="The pair classifier.",
)


@contextmanager
def _open_command_output(
    output: str, *inputs: str | None
) -> Iterator[tuple[BinaryIO, Callable[[str], None]]]:
    """Yield the output file and a callback for invalid records.

    If the callback was called, the command fails after the output file has been written.
    """
    from consense.stream.cli.output import check_output_path
    from consense.stream.cli.row_errors import RowErrorReporter
    from consense.stream.formats.atomic_write import open_atomic_output

    check_output_path({"output": output, "inputs": filter(None, inputs)})
    error_reporter = RowErrorReporter()
    with open_atomic_output(output) as output_file:
        yield output_file, error_reporter.report_error
    error_reporter.raise_if_errors()


def _track_progress[T](items: Iterable[T], description: str, unit: str, total: int) -> Iterator[T]:
    from consense.stream.cli.progress import create_progress_bar

    with create_progress_bar(description, f" {unit}", total) as bar:
        for item in items:
            yield item
            bar.update()


def _build_examples(pairs: Sequence[Pair], system: str) -> Examples:
    from consense.core.entailment.examples import build_examples
    from consense.stream.word_lists import INSTALLED_RESOURCES

    return build_examples(
        _track_progress(pairs, "analysing", "pairs", len(pairs)), system, INSTALLED_RESOURCES
    )


def _collect_labels(pairs: Iterable[Pair]) -> Bools:
    import numpy as np

    return np.array([pair.label for pair in pairs], np.bool_)


def _print_scores(pairs: Sequence[Pair], predictions: Sequence[bool]) -> None:
    """Print the macro-F1 and accuracy on the labelled pairs, if there are any, to standard error."""
    import numpy as np

    from consense.core.entailment.thresholds import compute_macro_f1

    if labelled_rows := [row for row, pair in enumerate(pairs) if pair.label is not None]:
        labels, predicted = _collect_labels(pairs)[labelled_rows], np.array(predictions)[labelled_rows]
        scores = (
            f"macro-F1 {compute_macro_f1(labels, predicted):.4f}  accuracy {np.mean(labels == predicted):.4f}"
        )
        click.echo(f"{scores}  ({len(labelled_rows)} labelled)", err=True)


@click.group()
def entail() -> None:
    """Decide whether one text entails another.

    PAIRS is RITE-VAL XML, PASCAL XML or JSON Lines, in English or Japanese, optionally gzipped.
    Use - for standard input.
    """


@entail.command()
@_pairs_argument
@_system_option
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
def train(path: str, system: str, output: str) -> None:
    """Fit a system to labelled pairs, and write its model."""
    from consense.stream.formats.entailment import read_pairs
    from consense.stream.formats.errors import prefix_errors_with_path

    with _open_command_output(output, path) as (output_file, on_error):
        pairs = read_pairs(path, on_error, labelled=True)
        from consense.core.entailment import training  # The import is slow, so the input is validated first.

        with prefix_errors_with_path(path):
            model = training.train_model(system, _build_examples(pairs, system), _collect_labels(pairs))
        output_file.write(model.to_json())


@entail.command()
@_pairs_argument
@click.option(
    "--model", "model_path", required=True, metavar="MODEL", help="A model file from `consense entail train`."
)
@options.output_file
def predict(path: str, model_path: str, output: str) -> None:
    """Write `ID LABEL CONFIDENCE` for each pair. With labels, print macro-F1 and accuracy on standard error."""
    from consense.core.entailment.thresholds import compute_confidence
    from consense.core.text.analysis import LANGUAGES
    from consense.stream.formats.entailment import format_run_line, read_entailment_model, read_pairs

    with _open_command_output(output, path, model_path) as (output_file, on_error):
        model = read_entailment_model(model_path)
        pairs = read_pairs(path, on_error)
        examples = _build_examples(pairs, model.system)
        if examples.language != model.language:
            model_language, input_language = LANGUAGES[model.language], LANGUAGES[examples.language]
            click.echo(
                f"warning: the model was trained on {model_language}, and these pairs are {input_language}",
                err=True,
            )
        scores = model.predict_scores(examples).tolist()
        predictions = [score > model.threshold for score in scores]
        for pair, label, score in zip(pairs, predictions, scores):
            output_file.write(format_run_line(pair.id, label, compute_confidence(score, model.threshold)))
        output_file.flush()
        _print_scores(pairs, predictions)


@entail.command()
@_pairs_argument
@_system_option
@options.output_file
def ablate(path: str, system: str, output: str) -> None:
    """Cross-validate a system on labelled pairs, with every feature and then without each."""
    from consense.core.entailment import training
    from consense.stream.formats.entailment import read_pairs
    from consense.stream.formats.errors import prefix_errors_with_path

    with _open_command_output(output, path) as (output_file, on_error):
        pairs = read_pairs(path, on_error, labelled=True)
        with prefix_errors_with_path(path):
            examples = _build_examples(pairs, system)
            names = training.list_ablation_features(examples)
            runs = training.run_ablation(system, examples, _collect_labels(pairs))
            baseline_f1, *ablated_f1 = _track_progress(runs, "cross-validating", "runs", len(names) + 1)
        lines = [f"{'features':<28}macro-F1   change", f"{'all':<28}{baseline_f1:8.4f}"]
        lines += [f"w/o {name:<24}{f1:8.4f}{f1 - baseline_f1:+z9.4f}" for name, f1 in zip(names, ablated_f1)]
        output_file.write("".join(f"{line}\n" for line in lines).encode())


@click.command(cls=SectionedCommand)
@click.argument("path", metavar="STATEMENTS")
@click.option(
    "--corpus",
    "corpus_path",
    required=True,
    metavar="F",
    help="The corpus: pages with the fields id, title and text.",
)
@click.option(
    "--system",
    type=click.Choice(STATEMENT_SYSTEMS, case_sensitive=False),
    default="fv-02",
    show_default=True,
    help="The statement verifier.",
)
@click.option(
    "--train", "train_path", metavar="STATEMENTS", help="Fit the thresholds to these labelled statements."
)
@click.option(
    "--show", is_flag=True, help="Add the deciding sentence to each line, with its relation and page."
)
@options.output_file
def verify(path: str, corpus_path: str, system: str, train_path: str | None, show: bool, output: str) -> None:
    """Check statements against a corpus, and write `ID LABEL CONFIDENCE` for each.

    The files are XML or JSON Lines, in English or Japanese. With labels, macro-F1 and accuracy go to standard error.
    """
    from consense.core.entailment.retrieval import Corpus
    from consense.core.entailment.verification import (
        RetrievedSentences,
        fit_rule,
        retrieve_sentences,
        verify_statement,
    )
    from consense.stream.formats.entailment import format_run_line, read_pages, read_statements
    from consense.stream.formats.errors import prefix_errors_with_path
    from consense.stream.word_lists import INSTALLED_RESOURCES

    def retrieve_statement_sentences(statements: Sequence[Pair]) -> Iterator[RetrievedSentences]:
        for statement in _track_progress(statements, "searching", "statements", len(statements)):
            yield retrieve_sentences(system, statement.t2, corpus)

    with _open_command_output(output, path, corpus_path, train_path) as (output_file, on_error):
        statements = read_statements(path, on_error)
        examples = read_statements(train_path, on_error, labelled=True) if train_path else []
        pages = read_pages(corpus_path, on_error)
        with prefix_errors_with_path(corpus_path):
            corpus = Corpus(_track_progress(pages, "indexing", "pages", len(pages)), INSTALLED_RESOURCES)
        rule = None
        if train_path:
            with prefix_errors_with_path(train_path):
                rule = fit_rule(
                    system, list(retrieve_statement_sentences(examples)), _collect_labels(examples)
                )
            if overlap_count := len({pair.t2 for pair in examples} & {pair.t2 for pair in statements}):
                click.echo(
                    f"warning: {overlap_count} of the statements are also in the --train file", err=True
                )
        results = [
            verify_statement(system, retrieved, rule)
            for retrieved in retrieve_statement_sentences(statements)
        ]
        for statement, (label, confidence, sentence, relation) in zip(statements, results):
            columns = (relation.value, *(sentence or ("", "", ""))) if show else ()
            output_file.write(format_run_line(statement.id, label, confidence, *columns))
        output_file.flush()
        _print_scores(statements, [result.label for result in results])
