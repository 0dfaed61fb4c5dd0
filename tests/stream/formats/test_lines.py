import gzip
import tracemalloc
from itertools import pairwise, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from consense.core.errors import ConsenseError
from consense.stream.formats import lines
from consense.stream.formats.lines import LineBlock, compute_total_bytes, list_files, read_blocks, split_lines


@given(st.text("ab\r\n", max_size=30).map(str.encode), st.sets(st.integers(0, 30)))
def test_lines_do_not_depend_on_buffer_boundaries(data, boundaries):
    buffers = [data[start:end] for start, end in pairwise(sorted({0, 30, *boundaries})) if data[start:end]]
    actual = [
        pair for block in split_lines(buffers) for pair in enumerate(block.lines, block.first_line_number)
    ]
    assert actual == list(enumerate(data.splitlines(), 1))


def test_oversized_line_is_skipped_without_buffering(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 50_000)

    def generate_buffers():
        yield b"first\n"
        yield from (b"x" * size for size in repeat(10_000, 2000))
        yield b"\nlast"

    tracemalloc.start()
    blocks = list(split_lines(generate_buffers()))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert blocks == [LineBlock(1, [b"first"]), LineBlock(2, []), LineBlock(3, [b"last"])]
    assert peak_bytes < 1_000_000


def test_directories_expand_recursively_in_order_without_hidden_files(tmp_path):
    for name in ("b", "a/z", ".git/config", ".DS_Store"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_files([tmp_path]) == [str(tmp_path / "a/z"), str(tmp_path / "b")]


def test_missing_path_and_empty_directory_are_reported(tmp_path):
    with pytest.raises(ConsenseError, match="typo: No such file"):
        list_files([tmp_path / "typo"])
    with pytest.raises(ConsenseError, match="no files"):
        list_files([tmp_path])


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_progress_sums_to_total_bytes(tmp_path, encode):
    path = tmp_path / "run"
    path.write_bytes(encode(b"a line\n" * 400_000))
    byte_counts = []
    assert sum(len(block.lines) for block in read_blocks(str(path), byte_counts.append)) == 400_000
    assert sum(byte_counts) == compute_total_bytes([path])
    assert compute_total_bytes([path, "-"]) is None


def test_truncated_gzip_file_is_rejected(tmp_path):
    path = tmp_path / "run.gz"
    path.write_bytes(gzip.compress(b"a line\n" * 1000)[:-9])
    with pytest.raises(ConsenseError, match="corrupt or truncated"):
        list(read_blocks(str(path)))
